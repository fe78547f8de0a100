//! Keeps a loop that goes on failing from saying so every time.

#[derive(Default)]
pub struct Complaints(Option<String>);

impl Complaints {
    /// The error, unless the last result had the same one.
    pub fn news<T>(&mut self, result: &anyhow::Result<T>) -> Option<String> {
        let error = result.as_ref().err().map(|error| format!("{error:#}"));
        let earlier = std::mem::replace(&mut self.0, error.clone());
        error.filter(|_| self.0 != earlier)
    }
}
