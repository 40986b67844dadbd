#include "runtime/io/grid/input.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <memory>
#include <string>

#include "codelets/core/error.hpp"
#include "runtime/grid/grid.hpp"
#include "runtime/io/grid/record_reader.hpp"
#include "runtime/io/hdf5.hpp"

namespace ewald::grid {
namespace {

using hdf5::Reader;
using hdf5::Shape;

constexpr std::size_t max_rows = 500'000'000;
constexpr std::size_t max_basis_values = std::size_t{1} << 26;

void check_shape(const auto& file, const std::string& name, const Shape& expected) {
  const Shape shape = file.shape(name);
  // Writers give an empty list any shape without elements.
  if (shape == expected || (expected.front() == 0 && file.size(name) == 0)) return;
  file.fail(name,
            fmt::format("its shape is ({}), but must be ({})", fmt::join(shape, ", "), fmt::join(expected, ", ")));
}

Shape shape_of(const auto& file, const std::string& name, std::size_t rank, std::size_t max_values) {
  Shape shape = file.shape(name);
  if (file.size(name) == 0) shape.resize(rank);
  if (shape.size() != rank) file.fail(name, fmt::format("it has {} dimensions, but must have {}", shape.size(), rank));
  if (std::max(file.size(name), std::ranges::max(shape)) > max_values) {
    file.fail(name, fmt::format("its shape is ({}), but the limit is {} values", fmt::join(shape, ", "), max_values));
  }
  return shape;
}

void check_finite(const auto& file, const std::string& name, std::span<const double> values) {
  const auto bad = std::ranges::find_if(values, [](double value) { return !std::isfinite(value); });
  if (bad == values.end()) return;
  file.fail(name, fmt::format("element {} is {}, but must be finite", bad - values.begin(), *bad));
}

template <class T>
std::vector<T> read(const auto& file, const std::string& name, const Shape& shape) {
  check_shape(file, name, shape);
  std::vector<T> values = file.template read<T>(name, 3 * max_rows);
  if constexpr (std::is_floating_point_v<T>) check_finite(file, name, values);
  return values;
}

double number_attribute(const auto& file, const char* name) {
  const std::vector<double> numbers = file.numbers_attribute("/", name);
  if (numbers.size() != 1) file.fail("/", fmt::format("the attribute '{}' must be one number", name));
  return numbers[0];
}

void check_format(const Reader& file) {
  if (const std::string format = file.text_attribute("/", "format"); format != "ewald-grid-input") {
    file.fail("/", fmt::format("the attribute 'format' is '{}', but must be 'ewald-grid-input'", format));
  }
  if (const double version = number_attribute(file, "version"); version != 1) {
    file.fail("/", fmt::format("the attribute 'version' is {}, but this program reads version 1", version));
  }
}

bool is_orthorhombic(const auto& file) {
  const double flag = number_attribute(file, "orthorhombic");
  if (flag != 0 && flag != 1)
    file.fail("/", fmt::format("the attribute 'orthorhombic' is {}, but must be 0 or 1", flag));
  return flag == 1;
}

BasisSet read_basis(const auto& file, const std::string& group) {
  const Shape sets = shape_of(file, group + "/lmax", 1, max_basis_values);
  const Shape zet = shape_of(file, group + "/zet", 2, max_basis_values);
  const Shape sphi = shape_of(file, group + "/sphi", 2, max_basis_values);
  return {read<int>(file, group + "/lmin", sets),
          read<int>(file, group + "/lmax", sets),
          read<int>(file, group + "/npgf", sets),
          read<int>(file, group + "/nsgf_set", sets),
          read<int>(file, group + "/first_sgf", sets),
          static_cast<int>(sphi[0]),
          static_cast<int>(zet[1]),
          static_cast<int>(sphi[1]),
          read<double>(file, group + "/zet", {sets[0], zet[1]}),
          read<double>(file, group + "/sphi", sphi)};
}

std::vector<Level> read_levels(const auto& file) {
  const std::size_t count = shape_of(file, "levels/npts_global", 2, 3 * max_levels)[0];
  std::vector<Level> levels(count);
  const auto fill = [&](auto member, const auto& values) {
    for (std::size_t i = 0; i < count; ++i) {
      std::memcpy(&(levels[i].*member), &values[i * values.size() / count], sizeof(levels[i].*member));
    }
  };
  fill(&Level::npts_global, read<int>(file, "levels/npts_global", {count, 3}));
  fill(&Level::npts_local, read<int>(file, "levels/npts_local", {count, 3}));
  fill(&Level::shift_local, read<int>(file, "levels/shift_local", {count, 3}));
  fill(&Level::border_width, read<int>(file, "levels/border_width", {count, 3}));
  fill(&Level::dh, read<double>(file, "levels/dh", {count, 3, 3}));
  fill(&Level::dh_inv, read<double>(file, "levels/dh_inv", {count, 3, 3}));
  return levels;
}

/// What the task list would refuse only after all its tasks have been read.
void check_outline(const auto& file, const ProblemData& data) {
  try {
    validate_outline(data.problem());
  } catch (const InputError& error) {
    throw InputError(file.path().string() + ": " + error.what());
  }
}

void read_tasks(const auto& file, ProblemData& data) {
  const Shape tasks = shape_of(file, "tasks/level", 1, max_rows);
  check_shape(file, "tasks/radius", tasks);  // A damaged length shows before anything is allocated for it.
  data.rab = read<double>(file, "tasks/rab", {tasks[0], 3});
  data.radius = read<double>(file, "tasks/radius", tasks);
  data.level = read<int>(file, "tasks/level", tasks);
  data.block = read<int>(file, "tasks/block", tasks);
  data.iatom = read<int>(file, "tasks/iatom", tasks);
  data.iset = read<int>(file, "tasks/iset", tasks);
  data.ipgf = read<int>(file, "tasks/ipgf", tasks);
  data.jatom = read<int>(file, "tasks/jatom", tasks);
  data.jset = read<int>(file, "tasks/jset", tasks);
  data.jpgf = read<int>(file, "tasks/jpgf", tasks);
  data.border_mask = read<int>(file, "tasks/border_mask", tasks);
}

std::string potential_name(std::size_t level) { return fmt::format("potential/{}", level); }

template <class File>
GridInput read_datasets(const std::shared_ptr<const File>& file, bool with_potentials) {
  GridInput input;
  ProblemData& data = input.data;
  data.orthorhombic = is_orthorhombic(*file);
  const Shape atoms = shape_of(*file, "atoms/kind", 1, max_rows);
  data.positions = read<double>(*file, "atoms/position", {atoms[0], 3});
  data.kinds = read<int>(*file, "atoms/kind", atoms);
  const auto next_basis = [&] { return fmt::format("basis/{}", data.basis_sets.size()); };
  while (file->has(next_basis())) data.basis_sets.push_back(read_basis(*file, next_basis()));
  const auto lacks_basis = [&](int kind) { return kind >= static_cast<int>(data.basis_sets.size()); };
  if (const auto kind = std::ranges::find_if(data.kinds, lacks_basis); kind != data.kinds.end()) {
    file->fail("atoms/kind", fmt::format("element {} is {}, but the group {} is missing", kind - data.kinds.begin(),
                                         *kind, next_basis()));
  }
  data.levels = read_levels(*file);
  check_outline(*file, data);
  read_tasks(*file, data);
  data.block_offsets = read<int>(*file, "blocks/offset", shape_of(*file, "blocks/offset", 1, max_rows));
  data.matrix_size = shape_of(*file, "blocks/pab", 1, std::size_t{1} << 32)[0];
  for (std::size_t level = 0; level < data.levels.size() && with_potentials; ++level) {
    const std::array<int, 3>& points = data.levels[level].npts_local;
    check_shape(*file, potential_name(level), {std::size_t(points[2]), std::size_t(points[1]), std::size_t(points[0])});
  }

  const auto read_values = [file](const std::string& name, std::span<double> values) {
    file->read_into(name, values);
    check_finite(*file, name, values);
  };
  input.read_pab = [=](std::span<double> values) { read_values("blocks/pab", values); };
  input.read_potential = [=](std::size_t level, std::span<double> values) {
    read_values(potential_name(level), values);
  };
  return input;
}

}  // namespace

GridInput read_input(const std::filesystem::path& path, bool with_potentials) {
  const auto file = std::make_shared<const Reader>(path);
  check_format(*file);
  return read_datasets(file, with_potentials);
}

GridInput input_of(std::vector<Record> records, const std::string& source, bool with_potentials) {
  return read_datasets(std::make_shared<const RecordReader>(std::move(records), source), with_potentials);
}

}  // namespace ewald::grid
