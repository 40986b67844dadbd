// Text from users, made to stay text in each format that we write; and numbers as people read them.
#pragma once

#include <string>
#include <string_view>

namespace ewald::report {

/// Each of these four replaces bytes that are no UTF-8.
/// For the content of an element, or a quoted attribute.
std::string html_text(std::string_view text);
/// With its quotes. It is also safe inside a <script> element.
std::string json_string(std::string_view text);
/// With its quotes, for a label.
std::string dot_string(std::string_view text);
/// Quoted if need be, and after an apostrophe if a spreadsheet would take it for a formula.
std::string csv_cell(std::string_view text);

/// Three digits and a unit, as in "12.3 ms" and "4.10 MB".
std::string duration(double seconds);
std::string size(double bytes);
/// A dash if it is not finite.
std::string rounded_to(double value, int digits);
/// As in "85 %".
std::string percent(double share);

}  // namespace ewald::report
