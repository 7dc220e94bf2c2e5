//! Writes CSV that a spreadsheet displays without evaluating any of it.

use std::borrow::Cow;

use actix_web::http::header::ContentDisposition;

pub const CONTENT_TYPE: &str = "text/csv; charset=utf-8";
/// Enough for an address.
const MOST_WORD_CHARS: usize = 42;

/// Names a download after these words. Some come from untrusted text, so only letters and digits are kept.
pub fn attachment<'a>(words: impl IntoIterator<Item = &'a str>) -> ContentDisposition {
    let plain = |word: &str| String::from_iter(word.chars().filter(char::is_ascii_alphanumeric).take(MOST_WORD_CHARS));
    let words = Vec::from_iter(words.into_iter().map(plain).filter(|word| !word.is_empty()));
    ContentDisposition::attachment(format!("{}.csv", words.join("-")))
}

pub fn write_line<'a>(out: &mut Vec<u8>, cells: impl IntoIterator<Item = &'a str>) {
    let mut writer = csv::WriterBuilder::new().buffer_capacity(512).terminator(csv::Terminator::CRLF).from_writer(out);
    writer.write_record(cells.into_iter().map(|cell| inert(cell).into_owned())).expect("a Vec takes any write");
}

/// Prefixes a cell that a spreadsheet would run as a formula, since much of our text is untrusted.
fn inert(cell: &str) -> Cow<'_, str> {
    let is_number = cell.starts_with('-') && cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.starts_with(['\t', '\r']) || cell.trim_start().starts_with(['=', '+', '-', '@']);
    if is_formula && !is_number { format!("'{cell}").into() } else { cell.into() }
}

#[cfg(test)]
mod tests {
    #[test]
    fn formulas_stay_text_and_numbers_stay_numbers() {
        let mut out = Vec::new();
        super::write_line(&mut out, ["=1+1", " @SUM(A1)", "-2+3", "-2.5e-30", "a,\"b\"", ""]);
        assert_eq!(String::from_utf8(out).unwrap(), "'=1+1,' @SUM(A1),'-2+3,-2.5e-30,\"a,\"\"b\"\"\",\r\n");
    }
}
