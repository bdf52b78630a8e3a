//! Settings with a few values, spelled alike in flags, stored files and the page.

pub trait Choice: Copy + Default + Send + Sync + 'static {
    const VALUES: &[Self];

    fn key(self) -> &'static str;

    fn from_key(key: &str) -> Option<Self> {
        Self::VALUES
            .iter()
            .copied()
            .find(|value| value.key() == key)
    }
}

#[macro_export]
macro_rules! choices {
    ($($(#[$meta:meta])* pub enum $name:ident { $($(#[$note:meta])* $variant:ident = $key:literal,)+ })+) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
        pub enum $name {
            $($(#[$note])* #[serde(rename = $key)] $variant,)+
        }

        impl $name {
            pub const ALL: [$name; [$($key),+].len()] = [$($name::$variant),+];
        }

        impl $crate::choice::Choice for $name {
            const VALUES: &[Self] = &$name::ALL;

            fn key(self) -> &'static str {
                match self {
                    $($name::$variant => $key,)+
                }
            }
        }
    )+};
}
