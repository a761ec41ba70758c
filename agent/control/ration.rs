//! Lets hooks that have a stand-in run for as much of the time as an allowance pays for.

/// Of a CPU.
const ALLOWANCE: f64 = 0.003;
/// In seconds of a CPU: the most that can be saved up, and the most that can be owed.
const SAVINGS: f64 = 0.1;
const DEBT: f64 = 600.0 * ALLOWANCE;
/// Seconds: with nobody left who wants them, and for a verdict.
const GLANCE: f64 = 1.5;
const SHORTEST_TURN: f64 = 3.5;

pub struct Ration {
    credit: f64,
    /// Seconds of the present turn.
    turn: Option<f64>,
}

impl Default for Ration {
    fn default() -> Self {
        Ration { credit: SAVINGS, turn: None }
    }
}

impl Ration {
    /// The hooks kept `load` CPUs busy in these seconds, if it was their turn.
    pub fn advance(&mut self, seconds: f64, load: f64, is_wanted: bool) {
        let spent = self.turn.map_or(0.0, |_| load);
        self.credit = (self.credit + (ALLOWANCE - spent) * seconds).clamp(-DEBT, SAVINGS);
        self.turn = match self.turn.map(|it| it + seconds) {
            Some(lasted) if lasted < GLANCE => Some(lasted),
            _ if !is_wanted => None,
            Some(lasted) => (lasted < SHORTEST_TURN || self.credit > 0.0).then_some(lasted),
            None => (self.credit >= SAVINGS / 2.0).then_some(0.0),
        };
    }

    pub fn allows(&self) -> bool {
        self.turn.is_some()
    }
}
