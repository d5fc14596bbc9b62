//! Reply codes, and the exceptions that close a channel or a connection.

use std::fmt;

use super::SHORT_STRING_MAX_BYTES;

macro_rules! reply_codes {
    ($($name:ident = $code:literal $text:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ReplyCode { $($name = $code),* }

        impl ReplyCode {
            pub fn name(self) -> &'static str {
                match self { $(Self::$name => $text),* }
            }
        }
    };
}

reply_codes! {
    Success = 200 "REPLY_SUCCESS",
    NoRoute = 312 "NO_ROUTE",
    ConnectionForced = 320 "CONNECTION_FORCED",
    AccessRefused = 403 "ACCESS_REFUSED",
    NotFound = 404 "NOT_FOUND",
    ResourceLocked = 405 "RESOURCE_LOCKED",
    PreconditionFailed = 406 "PRECONDITION_FAILED",
    FrameError = 501 "FRAME_ERROR",
    SyntaxError = 502 "SYNTAX_ERROR",
    CommandInvalid = 503 "COMMAND_INVALID",
    ChannelError = 504 "CHANNEL_ERROR",
    UnexpectedFrame = 505 "UNEXPECTED_FRAME",
    ResourceError = 506 "RESOURCE_ERROR",
    NotAllowed = 530 "NOT_ALLOWED",
    NotImplemented = 540 "NOT_IMPLEMENTED",
    InternalError = 541 "INTERNAL_ERROR",
}

impl ReplyCode {
    /// Whether an exception with this code closes only its channel.
    pub fn is_soft(self) -> bool {
        matches!(self, Self::AccessRefused | Self::NotFound | Self::ResourceLocked | Self::PreconditionFailed)
    }

    #[cold]
    pub fn because(self, detail: impl fmt::Display) -> Exception {
        Exception(Box::new((self, format!("{} - {detail}", self.name()))))
    }
}

/// A refusal, with the text that the client will see. One pointer wide, to keep results small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exception(Box<(ReplyCode, String)>);

impl Exception {
    pub fn code(&self) -> ReplyCode {
        self.0.0
    }

    pub fn text(&self) -> &str {
        &self.0.1
    }

    /// The text, cut with an ellipsis if it doesn't fit a short string.
    pub fn reply_text(&self) -> String {
        const ELLIPSIS: &str = "...";
        let text = self.text();
        if text.len() <= SHORT_STRING_MAX_BYTES {
            return text.to_owned();
        }
        text[..text.floor_char_boundary(SHORT_STRING_MAX_BYTES - ELLIPSIS.len())].to_owned() + ELLIPSIS
    }
}
