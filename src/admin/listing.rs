//! What a query string asks of an answer: a filter, an order, a page, and columns.
//!
//! A listing is narrowed first, by names alone, so that figures are fetched only for what is shown.

use std::cmp::Ordering;

use axum::http::StatusCode;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Map, Value};

use super::call::reply;
use super::failure::{Answer, Failure};
use super::json::loose;
use crate::catalog::Pattern;

const PAGE_SIZE: usize = 100;
const PAGE_SIZE_MAX: usize = 500;
/// More than any item has. Each is looked up in every item of a list.
const COLUMNS_MAX: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Listing {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    #[serde(deserialize_with = "loose")]
    use_regex: bool,
    pub sort: String,
    #[serde(deserialize_with = "loose")]
    sort_reverse: bool,
    columns: Columns,
}

/// None stands for all.
#[derive(Default, Deserialize)]
#[serde(try_from = "String")]
struct Columns(Vec<String>);

impl TryFrom<String> for Columns {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let names: Vec<_> = text.split_terminator(',').map(str::to_owned).collect();
        if names.len() <= COLUMNS_MAX { Ok(Self(names)) } else { Err(format!("more than {COLUMNS_MAX} columns")) }
    }
}

/// Where a page lies in the whole.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Page {
    total_count: usize,
    filtered_count: usize,
    page: usize,
    page_size: usize,
    page_count: usize,
}

/// Leaves what a stable sort would put on the `page`, or without one sorts all. Only that much gets sorted.
pub(super) fn arrange<T>(items: &mut Vec<T>, page: Option<Page>, order: impl Fn(&T, &T) -> Ordering) {
    let Some(Page { page, page_size, .. }) = page else { return items.sort_by(order) };
    // Or else equals could be on two pages, or on none.
    let mut placed: Vec<_> = items.drain(..).zip(0usize..).collect();
    let order = |a: &(T, usize), b: &(T, usize)| order(&a.0, &b.0).then(a.1.cmp(&b.1));
    let (start, end) = ((page - 1) * page_size, page * page_size);
    if end < placed.len() {
        placed.select_nth_unstable_by(end, order);
        placed.truncate(end);
    }
    if start < placed.len() {
        placed.select_nth_unstable_by(start, order);
        placed[start..].sort_unstable_by(order);
        items.extend(placed.drain(start..).map(|(item, _)| item));
    }
}

#[derive(Serialize)]
struct Envelope<T> {
    #[serde(flatten)]
    page: Page,
    item_count: usize,
    items: Vec<T>,
}

impl Listing {
    /// `names` gives an item's virtual host and its name. As in RabbitMQ, only pages are filtered.
    pub fn filter<T>(&self, items: &mut Vec<T>, names: impl Fn(&T) -> (&str, &str)) -> Answer<Option<Page>> {
        let total_count = items.len();
        if self.page.is_some() && !self.name.is_empty() {
            let wanted = if self.use_regex { self.name.clone() } else { regex::escape(&self.name) };
            let pattern = Pattern::try_from(format!("(?i){wanted}")).map_err(Failure::bad_request)?;
            items.retain(|item| pattern.matches(names(item).1));
        }
        self.page.map(|number| self.locate(number, total_count, items.len())).transpose()
    }

    /// Filters, and goes as far towards the page as names allow.
    pub fn narrow<T>(&self, items: &mut Vec<T>, names: impl Fn(&T) -> (&str, &str)) -> Answer<Option<Page>> {
        let page = self.filter(items, &names)?;
        match self.sort.as_str() {
            "name" => arrange(items, page, |a, b| self.directed(names(a).1.cmp(names(b).1))),
            "" | "vhost" => arrange(items, page, |a, b| self.directed(names(a).cmp(&names(b)))),
            // For those that the other column leaves equal.
            _ => items.sort_by(|a, b| names(a).cmp(&names(b))),
        }
        Ok(page)
    }

    /// Answers with what has become of the items that `narrow` left.
    pub fn finish<T: Serialize>(&self, mut items: Vec<T>, page: Option<Page>) -> Answer {
        if !self.is_by_name() {
            let key = |item: &T| lookup(&to_value(item), &self.sort).cloned().unwrap_or_default();
            let mut keyed: Vec<_> = items.into_iter().map(|item| (key(&item), item)).collect();
            arrange(&mut keyed, page, |(a, _), (b, _)| self.directed(compare(a, b)));
            items = keyed.into_iter().map(|(_, item)| item).collect();
        }
        self.answer(&items, page)
    }

    /// For items that are in order, and no more than the page.
    pub fn answer<T: Serialize>(&self, items: &[T], page: Option<Page>) -> Answer {
        let items: Vec<_> = items.iter().map(|item| Excerpt(item, &self.columns)).collect();
        match page {
            Some(page) => reply(Envelope { page, item_count: items.len(), items }),
            None => reply(items),
        }
    }

    /// For items that need no figures.
    pub fn all<T: Serialize>(&self, mut items: Vec<T>, names: impl Fn(&T) -> (&str, &str)) -> Answer {
        let page = self.narrow(&mut items, names)?;
        self.finish(items, page)
    }

    pub fn one(&self, item: impl Serialize) -> Answer {
        reply(Excerpt(&item, &self.columns))
    }

    /// Whether the answer is the same without any figures.
    pub fn is_of_names_alone(&self) -> bool {
        self.columns.0 == ["name"] && self.is_by_name()
    }

    pub fn is_paged(&self) -> bool {
        self.page.is_some()
    }

    fn is_by_name(&self) -> bool {
        matches!(self.sort.as_str(), "" | "name" | "vhost")
    }

    pub fn directed(&self, order: Ordering) -> Ordering {
        if self.sort_reverse { order.reverse() } else { order }
    }

    fn locate(&self, page: usize, total_count: usize, filtered_count: usize) -> Answer<Page> {
        let page_size = self.page_size.unwrap_or(PAGE_SIZE);
        if page == 0 || !(1..=PAGE_SIZE_MAX).contains(&page_size) {
            let reason = format!("Invalid pagination parameters: page number {page}, page size {page_size}");
            return Err(Failure::new(StatusCode::BAD_REQUEST, "invalid_pagination_parameters", reason));
        }
        let page_count = filtered_count.div_ceil(page_size);
        if page > page_count.max(1) {
            let reason = format!("Page out of range, page: {page} page size: {page_size}, len: {filtered_count}");
            return Err(Failure::new(StatusCode::BAD_REQUEST, "page_out_of_range", reason));
        }
        Ok(Page { total_count, filtered_count, page, page_size, page_count })
    }
}

fn to_value(item: impl Serialize) -> Value {
    serde_json::to_value(item).expect("every key is text")
}

/// A column's name has a dot for each step into an object.
fn lookup<'v>(value: &'v Value, column: &str) -> Option<&'v Value> {
    column.split('.').try_fold(value, |value, key| value.get(key))
}

pub(super) fn compare(a: &Value, b: &Value) -> Ordering {
    let number = |value: &Value| value.as_f64().unwrap_or(f64::NEG_INFINITY);
    number(a).total_cmp(&number(b)).then_with(|| (a.as_str(), a.as_bool()).cmp(&(b.as_str(), b.as_bool())))
}

/// The chosen columns of an item.
struct Excerpt<'a, T>(&'a T, &'a Columns);

impl<T: Serialize> Serialize for Excerpt<'_, T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        let Self(item, Columns(columns)) = *self;
        if columns.is_empty() {
            return item.serialize(output);
        }
        let (whole, mut part) = (to_value(item), Value::Object(Map::new()));
        for column in columns {
            if let Some(value) = lookup(&whole, column) {
                *column.split('.').fold(&mut part, |part, key| &mut part[key]) = value.clone();
            }
        }
        part.serialize(output)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_make_up_the_stably_sorted_list() {
        let items: Vec<_> = (0..95).map(|place| (place * 37 % 7, place)).collect();
        let mut sorted = items.clone();
        sorted.sort_by_key(|item| item.0);
        for page_size in [1, 10, 19, 95, 100] {
            let page_of = |page| {
                let mut items = items.clone();
                let page = Page { page, page_size, total_count: 0, filtered_count: 0, page_count: 0 };
                arrange(&mut items, Some(page), |a, b| a.0.cmp(&b.0));
                assert!(items.len() <= page_size);
                items
            };
            assert_eq!((1..=100).flat_map(page_of).collect::<Vec<_>>(), sorted);
        }
    }
}
