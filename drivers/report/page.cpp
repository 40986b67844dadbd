#include "drivers/report/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "drivers/report/text.hpp"

#include "runtime/io/base64.hpp"

namespace ewald::report {
namespace {

#include "page.css.inc"

struct Column {
  std::size_t width = 0;
  std::size_t numbers = 0, words = 0;  // Cells that start with either.

  bool has_numbers() const { return numbers > words; }
};

std::size_t characters_in(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

std::vector<Column> columns_of(const Table& rows) {
  std::vector<Column> columns;
  for (const Cells& row : rows) {
    columns.resize(std::max(columns.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) {
      columns[i].width = std::max(columns[i].width, characters_in(row[i]));
      if (&row == rows.data() || row[i].empty()) continue;
      ++(row[i].find_first_of("-0123456789") == 0 ? columns[i].numbers : columns[i].words);
    }
  }
  return columns;
}

}  // namespace

Html table(const Table& rows) {
  const std::vector<Column> columns = columns_of(rows);
  std::string markup = "<div class=\"scrolls\"><table>\n";
  for (const Cells& row : rows) {
    markup += "<tr>";
    for (std::size_t i = 0; i < row.size(); ++i) {
      markup += fmt::format("<{0}{1}>{2}</{0}>", &row == rows.data() ? "th" : "td",
                            columns[i].has_numbers() ? " class=\"number\"" : "", html_text(row[i]));
    }
    markup += "</tr>\n";
  }
  return {markup + "</table></div>"};
}

std::string plain_table(const Table& rows) {
  const std::vector<Column> columns = columns_of(rows);
  std::string text;
  for (const Cells& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i) {
      const std::string padding(columns[i].width - characters_in(row[i]), ' ');
      line += (columns[i].has_numbers() ? padding + row[i] : row[i] + padding) + "  ";
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

Html picture(std::string_view png, std::string_view caption) {
  return {fmt::format(R"(<figure><figcaption>{0}</figcaption><img alt="{0}" src="data:image/png;base64,{1}"></figure>)",
                      html_text(caption), base64(png))};
}

Page& Page::heading(std::string_view text) { return add({"<h2>" + html_text(text) + "</h2>"}); }
Page& Page::paragraph(std::string_view text) { return add({"<p>" + html_text(text) + "</p>"}); }
Page& Page::code(std::string_view text) { return add({"<pre>" + html_text(text) + "</pre>"}); }

Page& Page::add(const Html& part) {
  body_ += part.markup + '\n';
  return *this;
}

void Page::write(std::ostream& out) const {
  out << fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="ewald-report-version" content="1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{0}</title>
<style>
{1}</style>
</head>
<body>
<h1>{0}</h1>
{2}</body>
</html>
)",
                     html_text(title_), page_css, body_);
}

}  // namespace ewald::report
