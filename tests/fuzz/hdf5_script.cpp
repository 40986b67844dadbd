#include <algorithm>
#include <sstream>
#include <vector>

#include "runtime/io/hdf5.hpp"
#include "tests/fuzz/harness.hpp"

namespace ewald::fuzz {
namespace {

using hdf5::Id;

/// A larger dataset gets its shape, and no values.
constexpr double max_written = 4096;

Id number_type(const std::string& name) {
  const std::map<std::string, hid_t> types{
      {"i16", H5T_NATIVE_INT16}, {"u16", H5T_NATIVE_UINT16}, {"i32", H5T_NATIVE_INT32}, {"u32", H5T_NATIVE_UINT32},
      {"i64", H5T_NATIVE_INT64}, {"f32", H5T_NATIVE_FLOAT},  {"f64", H5T_NATIVE_DOUBLE}};
  return Id(types.contains(name) ? H5Tcopy(types.at(name)) : H5I_INVALID_HID);
}

struct Content {
  Id stored_type, space;
  hid_t memory_type = H5T_NATIVE_DOUBLE;
  std::vector<double> numbers{};
  std::string text{};

  const void* data() const { return numbers.empty() ? static_cast<const void*>(text.c_str()) : numbers.data(); }
  bool has_data() const { return !numbers.empty() || memory_type == stored_type.get(); }
};

Content read_text(std::istream& words) {
  Content content{Id(H5Tcopy(H5T_C_S1)), Id(H5Screate(H5S_SCALAR))};
  std::getline(words >> std::ws, content.text);
  H5Tset_size(content.stored_type.get(), content.text.size() + 1);
  content.memory_type = content.stored_type.get();
  return content;
}

Content read_numbers(const std::string& type, std::istream& words) {
  std::string shape;
  words >> shape;
  std::ranges::replace(shape, ',', ' ');
  std::istringstream numbers(shape);
  std::vector<hsize_t> extents;
  double count = 1;
  for (std::uint32_t extent = 0; extents.size() < 4 && numbers >> extent; count *= extent) extents.push_back(extent);
  const bool is_valid_but_slow = count > 1e5 && count < 2e10;
  if (is_valid_but_slow || count > 1e15) return {Id(), Id()};
  Content content{number_type(type), Id(H5Screate_simple(static_cast<int>(extents.size()), extents.data(), nullptr))};
  std::vector<double> values;
  for (std::string word; words >> word;) values.push_back(std::strtod(word.c_str(), nullptr));
  if (values.empty() || count > max_written) return content;
  for (std::size_t i = 0; i < static_cast<std::size_t>(count); ++i)
    content.numbers.push_back(values[i % values.size()]);
  return content;
}

/// What HDF5 refuses is left out.
void run_line(hid_t file, const std::string& line) {
  std::istringstream words(line);
  std::string name, type;
  if (!(words >> name >> type) || name.find('.') != std::string::npos) return;
  const Id links(H5Pcreate(H5P_LINK_CREATE));
  H5Pset_create_intermediate_group(links.get(), 1);
  if (std::string target; type == "link" && words >> target) {
    H5Lcreate_soft(target.c_str(), file, name.c_str(), links.get(), H5P_DEFAULT);
    return;
  }
  const Content content = type == "text" ? read_text(words) : read_numbers(type, words);
  if (!content.stored_type || !content.space) return;
  if (const std::size_t at = name.find('@'); at != std::string::npos) {
    if (!content.has_data()) return;
    const Id attribute(H5Acreate_by_name(file, name.substr(0, at).c_str(), &name[at + 1], content.stored_type.get(),
                                         content.space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    if (attribute) H5Awrite(attribute.get(), content.memory_type, content.data());
    return;
  }
  const Id dataset(H5Dcreate2(file, name.c_str(), content.stored_type.get(), content.space.get(), links.get(),
                              H5P_DEFAULT, H5P_DEFAULT));
  if (dataset && content.has_data()) {
    H5Dwrite(dataset.get(), content.memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, content.data());
  }
}

}  // namespace

std::filesystem::path as_hdf5_file(std::string_view script) {
  OutputFile file(as_file("", "input.h5"));
  hdf5::Writer writer(file);
  std::istringstream lines{std::string(script)};
  for (std::string line; std::getline(lines, line);) run_line(writer.id(), line);
  writer.close();
  file.commit();
  return file.target();
}

}  // namespace ewald::fuzz
