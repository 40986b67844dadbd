// A report as one HTML file that needs no network. Every string that these functions take is text, never markup.
#pragma once

#include <ostream>
#include <string>
#include <string_view>
#include <vector>

namespace ewald::report {

/// Markup in which all text has been escaped.
struct Html {
  std::string markup;
};

using Cells = std::vector<std::string>;

/// Its first row is the header. Columns of numbers are set to the right.
using Table = std::vector<Cells>;
Html table(const Table& rows);
/// The same in aligned columns, for a terminal.
std::string plain_table(const Table& rows);

/// A picture from the bytes of a PNG file.
Html picture(std::string_view png, std::string_view caption);

class Page {
 public:
  explicit Page(std::string title) : title_(std::move(title)) {}

  Page& heading(std::string_view text);
  Page& paragraph(std::string_view text);
  Page& code(std::string_view text);
  /// Charts and pictures that follow each other stand side by side where there is room.
  Page& add(const Html& part);

  void write(std::ostream& out) const;

 private:
  std::string title_;
  std::string body_;
};

}  // namespace ewald::report
