//! Each mistake in a macro's input gives one error, on the user's own tokens.

#[test]
fn mistakes_do_not_compile() {
    trybuild::TestCases::new().compile_fail("tests/compile_fail/*.rs");
}
