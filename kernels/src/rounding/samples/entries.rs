//! What a rounding rule says about each element of a result.

/// The exact value of one element of a result, and the parts of its error.
#[derive(Clone, Copy, Default)]
pub(crate) struct ElementEstimate {
    pub value: f64,
    /// The variance of the error that this element inherits from the operands, if all of its
    /// sources were independent. Infinity means that a correct kernel may give any value.
    pub carried: f64,
    /// The variance of the roundings in this operation itself, for which new random errors are
    /// drawn.
    pub own: f64,
    /// The standard deviation of a systematic error, with a sign for its direction at this element.
    /// All elements share one random factor for this error, so it does not average out.
    pub drift: f64,
}

impl ElementEstimate {
    /// Lets the element have any value if `is_unbounded`, which says that one of its inputs may.
    /// Otherwise an element that is Inf or NaN inherits no error.
    #[inline(always)]
    pub fn unbounded_if(self, is_unbounded: bool) -> Self {
        let carried = if self.value.is_finite() { self.carried } else { 0.0 };
        Self { carried: if is_unbounded { f64::INFINITY } else { carried }, ..self }
    }
}

/// The estimates of consecutive elements, as one array for each field.
#[derive(Default)]
pub(crate) struct Entries([Vec<f64>; 4]);

/// A range of [`Entries`]. The four slices have the same length.
pub(crate) struct EntryColumns<'a> {
    pub value: &'a mut [f64],
    pub carried: &'a mut [f64],
    pub own: &'a mut [f64],
    pub drift: &'a mut [f64],
}

impl Entries {
    pub fn len(&self) -> usize {
        self.0[0].len()
    }

    pub fn resize(&mut self, len: usize) {
        self.0.iter_mut().for_each(|field| field.resize(len, 0.0));
    }

    pub fn extend(&mut self, more: &Self) {
        self.0.iter_mut().zip(&more.0).for_each(|(field, more)| field.extend_from_slice(more));
    }

    #[inline(always)]
    pub fn columns(&mut self, start: usize, len: usize) -> EntryColumns<'_> {
        let ([value, carried, own, drift], range) = (&mut self.0, start..start + len);
        EntryColumns {
            value: &mut value[range.clone()],
            carried: &mut carried[range.clone()],
            own: &mut own[range.clone()],
            drift: &mut drift[range],
        }
    }
}

impl EntryColumns<'_> {
    #[inline(always)]
    pub fn get(&self, at: usize) -> ElementEstimate {
        let (value, carried) = (self.value[at], self.carried[at]);
        ElementEstimate { value, carried, own: self.own[at], drift: self.drift[at] }
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, entry: ElementEstimate) {
        (self.value[at], self.carried[at]) = (entry.value, entry.carried);
        (self.own[at], self.drift[at]) = (entry.own, entry.drift);
    }
}
