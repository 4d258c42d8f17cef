//! Prints each figure beside its target.

#[derive(Default)]
pub struct Targets {
    pub missed: bool,
}

impl Targets {
    pub fn at_most(&mut self, what: &str, figure: f64, limit: f64) {
        let met = figure <= limit;
        self.missed |= !met;
        println!(
            "  {what}: {figure:.4} (at most {limit:.4}) {}",
            if met { "met" } else { "MISSED" }
        );
    }
}
