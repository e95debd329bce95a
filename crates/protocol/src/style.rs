/// How the reply is to be written. It travels with the command, so the key's owner can write it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub(crate) form: Form,
    /// `noreply`, the meta flag `q`, or a quiet opcode. Each hides different replies.
    pub(crate) quiet: bool,
    pub(crate) with_cas: bool,
    pub(crate) last_key: bool,
    pub(crate) with_value: bool,
    pub(crate) base64_key: bool,
    pub(crate) opcode: u8,
    pub(crate) opaque: [u8; 4],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Form {
    #[default]
    Text,
    /// A text command that is answered with one word, and never with the item.
    TextStatus,
    MetaGet,
    MetaSet,
    MetaDelete,
    MetaArithmetic,
    MetaDebug,
    Binary,
}

impl Style {
    /// Whether the key came in base64, and so is to be shown that way later.
    #[inline]
    pub fn has_base64_key(self) -> bool {
        self.base64_key
    }

    /// Itself, if it is that of a text `get`, but with all else known when compiling.
    #[inline(always)]
    pub fn as_text_get(self) -> Option<Self> {
        let is_text_get = self.form == Form::Text && !self.with_cas;
        is_text_get.then_some(Self { last_key: self.last_key, ..Self::default() })
    }

    pub fn is_binary(self) -> bool {
        self.form == Form::Binary
    }

    pub fn is_meta(self) -> bool {
        !matches!(self.form, Form::Text | Form::TextStatus | Form::Binary)
    }
}
