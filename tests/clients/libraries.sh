# shellcheck shell=bash
# Fetches client libraries into `libraries`, once. Nothing needs root; Debian's apt must have its lists.

# install_python_libraries: for $libraries/venv/bin/python.
install_python_libraries() {
    local requirements
    requirements=$(dirname "${BASH_SOURCE[0]}")/requirements.txt
    cmp -s "$requirements" "${libraries:?}/venv/requirements.txt" && return
    python3 -m venv --clear "$libraries/venv"
    "$libraries/venv/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements"
    cp "$requirements" "$libraries/venv/"
}

# unpack_debian FOLDER PACKAGE...: what the packages have in /usr/share/FOLDER goes to $libraries/FOLDER.
unpack_debian() {
    local folder=$1 downloads package
    shift
    [[ -d $libraries/$folder ]] && return
    mkdir -p "$libraries"
    downloads=$(mktemp -d)
    (cd "$downloads" && apt-get -qq download "$@")
    for package in "$downloads"/*.deb; do
        dpkg --extract "$package" "$downloads/files"
    done
    mv "$downloads/files/usr/share/$folder" "$libraries/$folder"
    rm -r "$downloads"
}

# Sets `class_path`.
install_java_libraries() {
    unpack_debian java librabbitmq-client-java libslf4j-java
    # shellcheck disable=SC2034 # the callers read it
    class_path=$libraries/java/amqp-client.jar:$libraries/java/slf4j-api.jar:$libraries/java/slf4j-nop.jar
}
