//! The graph's colours.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "typescript", derive(tsify::Tsify))]
pub struct Paint {
    pub fill: &'static str,
    pub ink: &'static str,
}

pub(super) const fn paint(fill: &'static str, ink: &'static str) -> Paint {
    Paint { fill, ink }
}

pub(super) const DARK: &str = "#1b1f27";
pub(super) const LIGHT: &str = "#ffffff";

pub struct Theme {
    /// From good to bad. Each stands out more from the background, so the order holds without colour vision.
    pub shades: [Paint; 5],
    pub fail: Paint,
    pub not_finite: Paint,
    pub discrete: Paint,
    pub unscored: Paint,
    pub background: &'static str,
    pub edge: &'static str,
    pub accent: &'static str,
}

pub const LIGHT_THEME: Theme = Theme {
    shades: [
        paint("#e6f4f1", DARK),
        paint("#f8d668", DARK),
        paint("#f59e42", DARK),
        paint("#c93f17", LIGHT),
        paint("#7a0c29", LIGHT),
    ],
    fail: paint("#b3202c", LIGHT),
    not_finite: paint("#2c0866", LIGHT),
    discrete: paint("#dbe6f7", DARK),
    unscored: paint("#f1f2f4", "#5f6672"),
    background: LIGHT,
    edge: "#8b93a1",
    accent: "#1857d6",
};

pub const DARK_THEME: Theme = Theme {
    shades: [
        paint("#1c2a2e", "#e8ebf0"),
        paint("#413c1c", LIGHT),
        paint("#704a0e", LIGHT),
        paint("#b8440c", LIGHT),
        paint("#ff4d5e", DARK),
    ],
    fail: paint("#ff4d5e", DARK),
    not_finite: paint("#f05cff", DARK),
    discrete: paint("#243654", "#e8ebf0"),
    unscored: paint("#252932", "#a5adba"),
    background: "#15181e",
    edge: "#737c8c",
    accent: "#82b1ff",
};

impl Theme {
    pub fn of(is_dark: bool) -> &'static Theme {
        if is_dark { &DARK_THEME } else { &LIGHT_THEME }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The weights of linear red, green and blue in luminance: as most people see it, then for protanopia,
    /// deuteranopia and tritanopia, through the matrices of Machado, Oliveira and Fernandes (2009).
    const VISIONS: [[f64; 3]; 4] = [
        [0.2126, 0.7152, 0.0722],
        [0.114, 0.783, 0.103],
        [0.278, 0.667, 0.055],
        [0.211, 0.699, 0.090],
    ];

    /// As WCAG defines it.
    fn contrast(colours: [&str; 2], weights: [f64; 3]) -> f64 {
        let [a, b] = colours.map(|colour| {
            let linear = |at: usize| {
                let value =
                    f64::from(u8::from_str_radix(&colour[1 + 2 * at..][..2], 16).unwrap()) / 255.0;
                if value <= 0.04045 {
                    value / 12.92
                } else {
                    ((value + 0.055) / 1.055).powf(2.4)
                }
            };
            (0..3).map(|at| weights[at] * linear(at)).sum::<f64>() + 0.05
        });
        (a / b).max(b / a)
    }

    #[test]
    fn shades_keep_their_order_for_the_colour_blind_and_all_text_is_legible() {
        for theme in [LIGHT_THEME, DARK_THEME] {
            for vision in VISIONS {
                let standing = theme
                    .shades
                    .map(|shade| contrast([shade.fill, theme.background], vision));
                assert!(
                    standing.array_windows().all(|[a, b]| b / a > 1.15),
                    "{standing:?}"
                );
                assert!(contrast([theme.shades[0].fill, theme.fail.fill], vision) > 3.0);
            }
            let vividness = |paint: Paint| {
                let parts =
                    [1, 3, 5].map(|at| u8::from_str_radix(&paint.fill[at..at + 2], 16).unwrap());
                parts.iter().max().unwrap() - parts.iter().min().unwrap()
            };
            assert!(
                vividness(theme.shades[4]) > 100,
                "the worst shade must not be pale"
            );
            for paint in theme.shades.into_iter().chain([
                theme.fail,
                theme.not_finite,
                theme.discrete,
                theme.unscored,
            ]) {
                assert!(
                    contrast([paint.fill, paint.ink], VISIONS[0]) >= 4.5,
                    "{paint:?}"
                );
            }
        }
    }
}
