//! Lets hooks that nothing needs run for as much of the time as an allowance pays for.

/// Seconds of its allowance that a ration can owe, and so its longest pause.
const LONGEST_PAUSE: f64 = 600.0;
/// Seconds for which a turn lasts even if nobody wants it any more.
const GLANCE: f64 = 1.5;

pub struct Ration {
    /// Of a CPU.
    allowance: f64,
    /// Seconds, however dear the hooks are.
    shortest_turn: f64,
    /// In seconds of a CPU: the most that can be saved up, and what has been.
    savings: f64,
    credit: f64,
    /// Seconds of the present turn.
    turn: Option<f64>,
}

impl Ration {
    /// A verdict takes three seconds.
    pub fn of_queues() -> Ration {
        Ration { allowance: 0.003, shortest_turn: 3.5, savings: 0.1, credit: 0.1, turn: None }
    }

    /// For response times while all is calm, and for the waits that no signal shows.
    pub fn of_exchanges() -> Ration {
        Ration { allowance: 0.0005, shortest_turn: GLANCE, savings: 0.01, credit: 0.01, turn: None }
    }

    /// The hooks kept `load` CPUs busy in these seconds, if it was their turn.
    pub fn advance(&mut self, seconds: f64, load: f64, is_wanted: bool) {
        let spent = self.turn.map_or(0.0, |_| load);
        self.credit = (self.credit + (self.allowance - spent) * seconds)
            .clamp(-LONGEST_PAUSE * self.allowance, self.savings);
        self.turn = match self.turn.map(|it| it + seconds) {
            Some(lasted) if lasted < GLANCE => Some(lasted),
            _ if !is_wanted => None,
            Some(lasted) => (lasted < self.shortest_turn || self.credit > 0.0).then_some(lasted),
            None => (self.credit >= self.savings / 2.0).then_some(0.0),
        };
    }

    pub fn allows(&self) -> bool {
        self.turn.is_some()
    }
}
