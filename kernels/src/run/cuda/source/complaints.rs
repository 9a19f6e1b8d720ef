//! The errors in a log of g++, its linker, or NVRTC.

const ASKED: &str = "required from here";

/// One error.
#[derive(Debug, PartialEq)]
pub(crate) struct Complaint<'a> {
    /// The error with its place.
    pub text: &'a str,
    /// The line that names the place to blame. For an error in a template that is where it was first asked for.
    pub origin: &'a str,
}

impl Complaint<'_> {
    /// As a user gets it. An error within a template also has the place in the user's source that asked for that.
    pub fn told(&self) -> String {
        let asker =
            self.origin.strip_suffix(ASKED).filter(|place| !place.starts_with(super::LAUNCH));
        let asker =
            asker.map(|place| format!(" (needed at {})", place.trim_end_matches([' ', ':'])));
        untagged(&(self.text.to_owned() + &asker.unwrap_or_default()))
    }
}

pub(crate) fn complaints(log: &str) -> Vec<Complaint<'_>> {
    const SIGNS: [&str; 4] =
        ["error: ", "error #", "undefined reference", "Unresolved extern function"];
    let (mut found, mut asked_for) = (Vec::<Complaint<'_>>::new(), None);
    let mut is_in_error = false;
    for line in log.lines().filter(|line| !line.starts_with("collect2")) {
        if SIGNS.iter().any(|sign| line.contains(sign)) {
            found.push(Complaint { text: line, origin: asked_for.unwrap_or(line) });
            is_in_error = true;
        } else if line.contains(": In ") || line.contains(": At ") {
            asked_for = None;
        } else if line.ends_with(ASKED) {
            // g++ says so ahead of the errors, and NVRTC after each.
            asked_for = Some(line);
        } else if line.contains("): warning") || line.contains("): remark") {
            is_in_error = false;
        } else if let Some(last) = found.last_mut().filter(|_| is_in_error)
            && line.contains("instantiation of ")
            && let Some((_, place)) = line.rsplit_once(" at line ")
        {
            last.origin = place;
        }
    }
    found
}

/// A tag is added to a file's name in a line marker, and comes back in errors and in debug information.
pub(crate) fn tagged(file: &str, tag: impl std::fmt::Display) -> String {
    format!("{file}<#{tag}>")
}

/// The first tag in a text.
pub(super) fn tag(text: &str) -> Option<&str> {
    Some(text.split_once("<#")?.1.split_once('>')?.0)
}

/// The text without its tags.
pub(crate) fn untagged(text: &str) -> String {
    let mut parts = text.split("<#");
    let first = parts.next().into_iter();
    first.chain(parts.map(|part| part.split_once('>').map_or(part, |(_, rest)| rest))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn blamed(log: &str) -> Vec<&str> {
        complaints(log).iter().filter_map(|complaint| tag(complaint.origin)).collect()
    }

    #[test]
    fn an_error_in_a_template_is_blamed_on_who_asked_for_it() {
        let gcc = "a<#1>: In instantiation of 'f<T>':\na<#2>:9:   required from here\na<#1>:3: error: x\n\
                   a<#4>: In function 'g':\na<#4>:12: error: y\ncollect2: error: ld returned 1";
        let nvrtc = "a<#1>(3): error: x\n  detected during instantiation of \"f\" at line 9 of a<#2>\n\
                     a<#4>(12): error: y\na<#5>(1): warning #1: z\n  instantiation of \"h\" at line 2 of a<#6>";
        assert_eq!([blamed(gcc), blamed(nvrtc)], [["2", "4"]; 2]);
    }

    #[test]
    fn tags_come_off() {
        assert_eq!(untagged(&(tagged(&tagged("a.cu", 3), "else") + ":7")), "a.cu:7");
    }
}
