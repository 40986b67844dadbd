#include "runtime/io/text/table_in_memory.hpp"

#include <fmt/core.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <utility>

#include "codelets/core/error.hpp"

namespace ewald {
namespace {

struct Names {
  std::mutex mutex;
  std::map<std::string, std::weak_ptr<const TableInMemory>> tables;
  std::uint64_t made = 0;
};

Names& names() {
  static auto* const all = new Names;  // Never destroyed, since a table may outlive the statics.
  return *all;
}

}  // namespace

std::shared_ptr<const TableInMemory> TableInMemory::make(std::string_view label, std::vector<Column> columns) {
  for (const Column& column : columns) {
    if (column.values.size() == columns[0].values.size()) continue;
    throw InputError(fmt::format("{}: the column '{}' has {} rows, but '{}' has {}", label, column.name,
                                 column.values.size(), columns[0].name, columns[0].values.size()));
  }
  const std::shared_ptr<TableInMemory> table(new TableInMemory, [](const TableInMemory* ended) {
    const std::scoped_lock lock(names().mutex);
    names().tables.erase(ended->name_);
    delete ended;
  });
  table->columns_ = std::move(columns);
  if (table->rows() > UINT32_MAX) throw InputError(fmt::format("{}: it has more than 2^32 rows", label));
  const std::scoped_lock lock(names().mutex);
  table->name_ = fmt::format("<{} #{}>", label, ++names().made);
  names().tables[table->name_] = table;
  return table;
}

std::shared_ptr<const TableInMemory> TableInMemory::named(const std::filesystem::path& name) {
  const std::scoped_lock lock(names().mutex);
  const auto found = names().tables.find(name.native());
  return found == names().tables.end() ? nullptr : found->second.lock();
}

std::string_view word_for_row(const std::filesystem::path& table) {
  return TableInMemory::named(table) ? "row" : "line";
}

}  // namespace ewald
