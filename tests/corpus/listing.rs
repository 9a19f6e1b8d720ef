//! Reads the text format in which a corpus stores its graphs: one operation on each line, with `%N`
//! for the value of line N, counted from 0.

use tensor_parity::prelude::*;

/// Builds the graph that `text` lists, and returns the value of its last line. Reductions, norms
/// and softmax work along the last axis and keep it.
pub fn build(text: &str, input: &dyn Fn(&str) -> Expr) -> Result<Expr, Error> {
    let mut values = vec![];
    for line in text.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        let value = Line { words: &words, earlier: &values }.value(input);
        values.push(value.ok_or_else(|| Error::new(format!("the graph has the line {line:?}")))?);
    }
    values.pop().ok_or_else(|| Error::new("the graph is empty"))
}

struct Line<'a> {
    words: &'a [&'a str],
    earlier: &'a [Expr],
}

impl Line<'_> {
    fn tensor(&self, at: usize) -> Option<Expr> {
        self.earlier.get(self.words.get(at)?.strip_prefix('%')?.parse::<usize>().ok()?).copied()
    }

    fn number<T: std::str::FromStr>(&self, at: usize) -> Option<T> {
        self.words.get(at)?.parse().ok()
    }

    fn value(&self, input: &dyn Fn(&str) -> Expr) -> Option<Expr> {
        macro_rules! infix {
            ($operator:tt) => {
                match (self.tensor(1), self.tensor(2)) {
                    (Some(a), Some(b)) => a $operator b,
                    (Some(a), None) => a $operator self.number::<f64>(2)?,
                    (None, b) => self.number::<f64>(1)? $operator b?,
                }
            };
        }
        let x = self.tensor(1);
        Some(match *self.words.first()? {
            "input" => input(self.words.get(1)?),
            "add" => infix!(+),
            "sub" => infix!(-),
            "mul" => infix!(*),
            "truediv" => infix!(/),
            "neg" => -x?,
            "t" => x?.transpose(-1, -2),
            "matmul" => x?.matmul(self.tensor(2)?),
            "narrow" => x?.narrow(self.number(2)?, self.number(3)?, self.number(4)?),
            "cat" => {
                let parts: Option<Vec<Expr>> =
                    (1..self.words.len()).map(|at| self.tensor(at)).collect();
                Expr::cat(&parts?, -1)
            }
            "sum" => x?.sum_keepdim(-1),
            "mean" => x?.mean_keepdim(-1),
            "max" => x?.max_keepdim(-1),
            "is_max" => x?.ge(x?.max_keepdim(-1)).to_dtype(x?.dtype()),
            "softmax" => x?.softmax(-1),
            "log_softmax" => x?.log_softmax(-1),
            "layer_norm" => x?.layer_norm(self.tensor(2)?, self.tensor(3)?, self.number(4)?),
            "rms_norm" => x?.rms_norm(self.tensor(2)?, self.number(3)?),
            "relu" => x?.relu(),
            "gelu" => x?.gelu(),
            "gelu_tanh" => x?.gelu_tanh(),
            "silu" => x?.silu(),
            "sigmoid" => x?.sigmoid(),
            "tanh" => x?.tanh(),
            "exp" => x?.exp(),
            "log" => x?.log(),
            "erf" => x?.erf(),
            "sqrt" => x?.sqrt(),
            "rsqrt" => x?.rsqrt(),
            "sin" => x?.sin(),
            "cos" => x?.cos(),
            _ => return None,
        })
    }
}
