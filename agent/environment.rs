//! Variables that no option declares.

/// A variable that is blank counts as unset.
pub fn setting(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
}
