// Records in memory behind the interface of hdf5::Reader, so that one reader checks both.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <string>
#include <type_traits>

#include "codelets/core/error.hpp"
#include "runtime/io/grid/dump.hpp"

namespace ewald::grid {

class RecordReader {
 public:
  RecordReader(std::vector<Record> records, std::filesystem::path source) : source_(std::move(source)) {
    for (Record& record : records) {
      const std::string name = record.name;
      records_[name] = std::move(record);
    }
  }

  const std::filesystem::path& path() const { return source_; }
  [[noreturn]] void fail(std::string_view object, std::string_view cause) const {
    throw InputError(fmt::format("{}: {}: {}", source_.string(), object, cause));
  }

  bool has(const std::string& group) const {
    const auto next = records_.lower_bound(group + '/');
    return next != records_.end() && next->first.starts_with(group + '/');
  }
  std::vector<std::size_t> shape(const std::string& name) const { return at(name).shape; }
  std::size_t size(const std::string& name) const {
    return std::visit([](const auto& values) { return values.size(); }, at(name).values);
  }

  template <class T>
  void read_into(const std::string& name, std::span<T> values) const {
    if (values.size() != size(name))
      fail(name, fmt::format("it has {} values, but must have {}", size(name), values.size()));
    if (values.empty()) return;
    if (const auto* const whole = std::get_if<std::vector<int>>(&at(name).values)) {
      std::ranges::copy(*whole, values.begin());
    } else if (const auto* const own = std::get_if<std::vector<T>>(&at(name).values)) {
      std::ranges::copy(*own, values.begin());
    } else {
      fail(name, std::is_integral_v<T> ? "it must hold integers" : "it must hold numbers");
    }
  }
  template <class T>
  std::vector<T> read(const std::string& name, std::size_t /*limit*/ = 0) const {
    std::vector<T> values(size(name));
    read_into<T>(name, values);
    return values;
  }
  std::vector<double> numbers_attribute(const std::string& /*root*/, const std::string& name) const {
    return read<double>(name);
  }

 private:
  const Record& at(const std::string& name) const {
    const auto found = records_.find(name);
    if (found == records_.end()) fail(name, "it is missing");
    return found->second;
  }

  std::filesystem::path source_;
  std::map<std::string, Record> records_;
};

}  // namespace ewald::grid
