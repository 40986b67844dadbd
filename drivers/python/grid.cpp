// Task lists, collocation and integration.
#include "runtime/grid/grid.hpp"

#include <algorithm>

#include "drivers/python/arrays.hpp"
#include "drivers/python/module.hpp"
#include "drivers/python/values.hpp"
#include "runtime/grid/atoms.hpp"
#include "runtime/grid/shells.hpp"
#include "runtime/io/grid/input.hpp"
#include "runtime/io/grid/output.hpp"
#include "runtime/io/grid/task_file.hpp"
#include "runtime/io/text/spelling.hpp"

namespace ewald::python {
namespace {

struct Origin {
  grid::System system;
  grid::Multigrid multigrid;
};

struct GridList {
  grid::ProblemData data;
  grid::TaskList list;
  std::optional<Origin> origin;  // Of a list that was built from atoms.
};

/// `make` runs without the GIL. Its matrix_size is 0 if the blocks are to decide that.
GridList list_of(const std::function<grid::ProblemData()>& make, std::optional<Origin> origin = {}) {
  Engine& running = engine();
  return without_gil([&] {
    grid::ProblemData data = make();
    grid::Problem problem = data.problem();
    if (data.matrix_size == 0) problem.matrix_size.reset();
    grid::TaskList list(running, problem);
    data.matrix_size = list.matrix_size();
    return GridList{std::move(data), std::move(list), std::move(origin)};
  });
}

GridList list_of(const Origin& origin) {
  return list_of([&] { return grid::make_problem(origin.system, origin.multigrid); }, origin);
}

nb::dict arrays_of(std::vector<grid::Record> records) {
  nb::dict arrays;
  for (grid::Record& record : records) {
    const Shape shape(record.shape.begin(), record.shape.end());
    const auto convert = [&]<class T>(std::vector<T>& values) {
      if constexpr (std::is_same_v<T, char>) {
        return to_python(std::string(values.begin(), values.end()));
      } else {
        return shape.empty() ? nb::cast(values.at(0)) : to_numpy(std::move(values), shape);
      }
    };
    arrays[record.name.c_str()] = std::visit(convert, record.values);
  }
  return arrays;
}

nb::dict read_grid_dump(nb::handle path) {
  const auto file = as<std::filesystem::path>({path, "path"});
  return arrays_of(without_gil([&] { return grid::read_dump(file); }));
}

/// The values are contiguous arrays of int32 or float64.
GridList grid_from_arrays(const nb::dict& arrays, nb::handle label) {
  const auto source = as<std::string>({label, "source"});
  std::vector<grid::Record> records;
  for (const auto& [key, value] : arrays) {
    grid::Record& record = records.emplace_back(grid::Record{as<std::string>({key, "a name in arrays"})});
    const Borrowed array = Borrowed::to_read(value, record.name);
    const Shape shape = array.shape();
    record.shape.assign(shape.begin(), shape.end());
    const auto keep = [&]<class T>(std::span<const T> values) {
      record.values = std::vector<T>(values.begin(), values.end());
    };
    if (array.has_type<int>()) {
      keep(array.span<const int>());
    } else {
      keep(array.span<const double>());
    }
  }
  return list_of([&] { return grid::input_of(std::move(records), source, false).data; });
}

/// The GIL keeps other threads out of HDF5.
grid::GridInput open_input(nb::handle path, bool with_potentials) {
  const auto file = as<std::filesystem::path>({path, "path"});
  if (folded(file.extension().string()) == ".task") return grid::read_task_file(file).input(!with_potentials);
  return grid::read_input(file, with_potentials);
}

GridList grid_from_file(nb::handle path) {
  const grid::GridInput input = open_input(path, false);
  return list_of([&] { return input.data; });
}

Shape matrix_shape(const GridList& own) { return {static_cast<std::int64_t>(own.data.matrix_size)}; }
Shape level_shape(const grid::Level& level) { return {level.npts_local.rbegin(), level.npts_local.rend()}; }

nb::dict read_grid_input(nb::handle path, bool with_potentials) {
  const grid::GridInput input = open_input(path, with_potentials);
  const GridList valid = list_of([&] { return input.data; });
  nb::dict arrays = arrays_of(grid::problem_records(valid.data.problem()));
  const Array<double> pab = engine().array<double>(valid.list.matrix_size());
  input.read_pab(pab.span());
  arrays["blocks/pab"] = to_numpy(pab);
  for (std::size_t level = 0; level < valid.list.level_count() && with_potentials; ++level) {
    const Array<double> potential = engine().array<double>(valid.list.grid_size(level));
    input.read_potential(level, potential.span());
    arrays[("potential/" + std::to_string(level)).c_str()] = to_numpy(potential, level_shape(valid.data.levels[level]));
  }
  return arrays;
}

void write_grid_input(const GridList& own, nb::handle path, nb::handle pab, nb::handle potentials) {
  const std::vector<grid::Level>& levels = own.data.levels;
  const Borrowed matrix = Borrowed::on_host<double>(pab, "pab", matrix_shape(own));
  std::vector<Borrowed> held;
  std::vector<std::span<const double>> grids;
  if (!potentials.is_none()) {
    for (const Argument& given : Argument(potentials, "potentials").items(levels.size())) {
      held.push_back(Borrowed::on_host<double>(given.value, given.name, level_shape(levels[held.size()])));
      grids.push_back(held.back().span<const double>());
    }
  }
  std::vector<grid::Record> records = grid::problem_records(own.data.problem());
  std::ranges::move(grid::value_records(levels, matrix.span<const double>(), grids), std::back_inserter(records));
  OutputFile file(as<std::filesystem::path>({path, "path"}), FileKind::grid_input);
  grid::write_input(file, records);
  file.commit();
}

/// From PySCF's list of [l, [exponent, coefficient, ...], ...].
grid::BasisSet basis_from(const Argument& given) {
  std::vector<grid::Shell> shells;
  for (const Argument& listed : given.items()) {
    const std::vector<Argument> parts = listed.items();
    listed.require(parts.size() >= 2, "it needs an angular momentum and a primitive");
    grid::Shell& shell = shells.emplace_back(grid::Shell{as<int>(parts[0])});
    for (const Argument& primitive : std::span(parts).subspan(1)) {
      const auto numbers = as<std::vector<double>>(primitive);
      primitive.require(numbers.size() >= 2, "it needs an exponent and a coefficient");
      if (shell.exponents.empty()) shell.contractions.resize(numbers.size() - 1);
      primitive.require(numbers.size() == shell.contractions.size() + 1,
                        "its length differs from the first primitive's");
      shell.exponents.push_back(numbers[0]);
      for (std::size_t i = 1; i < numbers.size(); ++i) shell.contractions[i - 1].push_back(numbers[i]);
    }
  }
  grid::BasisSet basis;
  given.check([&] { basis = grid::basis_of(shells); });
  return basis;
}

/// `bases` has each kind's shells under its name for messages, in the order of the kinds.
GridList grid_from_atoms(nb::handle kinds, nb::handle positions, nb::handle cell, const nb::dict& bases,
                         const nb::dict& keywords) {
  Origin origin{{.cell = as<Mat3>({cell, "cell"}), .kinds = to_vector<int>(kinds, "elements")}};
  grid::System& system = origin.system;
  system.positions = to_vector<double>(positions, "positions", {std::ssize(system.kinds), 3});
  for (const auto& [name, shells] : bases)
    system.basis_sets.push_back(basis_from({shells, as<std::string>({name, "basis"})}));
  Options options(keywords);
  options.take("periodic", system.periodic);
  options.take("cutoff", origin.multigrid.cutoff);
  options.take("levels", origin.multigrid.levels);
  options.take("relative_cutoff", origin.multigrid.relative_cutoff);
  options.take("precision", origin.multigrid.precision);
  return list_of(origin);
}

GridList grid_moved(const GridList& own, nb::handle given) {
  std::vector<double> positions = to_vector<double>(given, "positions", {std::ssize(own.data.kinds), 3});
  if (own.origin) {
    Origin origin = *own.origin;
    origin.system.positions = std::move(positions);
    return list_of(origin);
  }
  return list_of([&] {
    grid::ProblemData data = own.data;
    grid::move_atoms(data, positions);
    return data;
  });
}

nb::dict outline_of(const GridList& own, bool with_tasks) {
  grid::Problem problem = own.data.problem();
  if (!with_tasks) problem.tasks = {};
  return arrays_of(grid::problem_records(problem));
}

nb::tuple layout_of(const GridList& own) {
  grid::MatrixLayout layout = without_gil([&] { return grid::MatrixLayout(own.data.problem()); });
  return nb::make_tuple(layout.functions, to_numpy(std::move(layout.rows)), to_numpy(std::move(layout.columns)),
                        to_numpy(std::move(layout.weights)));
}

/// The arrays of one call. Tasks use them in place if they can, and else copy them through the transfer codelets.
class Operands {
 public:
  void read(nb::handle value, const std::string& name, const Shape& shape) {
    add(is_on_gpu(value) ? Borrowed::to_read(value, name).with_shape(shape)
                         : Borrowed::on_host<double>(value, name, shape),
        false);
  }

  /// Returns `value`, or for None a new array.
  nb::object write(nb::handle value, const std::string& name, const Shape& shape) {
    if (!value.is_none()) {
      add(Borrowed::to_write(value, name).with_shape(shape), true);
      return nb::borrow(value);
    }
    std::size_t size = 1;
    for (const std::int64_t extent : shape) size *= extent;
    spans.push_back(arrays.emplace_back(engine().array<double>(size)).span());
    return to_numpy(arrays.back(), shape);
  }

  bool are_in_place = true;
  std::vector<Array<double>> arrays;  // Only if they are in place.
  std::vector<std::span<double>> spans;

 private:
  void add(const Borrowed& array, bool is_written) {
    const std::span<const double> values = array.span<const double>();
    for (const std::span<double> other : spans) {
      const bool meets = values.data() < other.data() + other.size() && other.data() < values.data() + values.size();
      if (is_written && meets) array.fail("it overlaps another array of the call");
    }
    spans.emplace_back(const_cast<double*>(values.data()), values.size());
    are_in_place = are_in_place && serves_tasks(engine(), std::as_bytes(values));
    if (are_in_place) arrays.emplace_back(array.owner(), spans.back().data(), values.size());
    borrowed_.push_back(array);
  }

  std::vector<Borrowed> borrowed_;
};

grid::Function function_from(const Argument& given) {
  const auto name = as<std::string>(given);
  if (const std::optional<grid::Function> function = grid::function_named(name)) return *function;
  std::vector<std::string> known;
  for (const grid::NamedFunction& other : grid::all_functions()) known.emplace_back(other.name);
  given.fail("unknown function '" + name + "'" + suggestion(name, known));
}

nb::list grid_collocate(const GridList& own, nb::handle pab, nb::handle name, nb::handle out) {
  const grid::Function function = function_from({name, "function"});
  const std::vector<grid::Level>& levels = own.data.levels;
  const std::vector<Argument> targets =
      out.is_none() ? std::vector(levels.size(), Argument(out, "out")) : Argument(out, "out").items(levels.size());
  Operands all;
  all.read(pab, "pab", matrix_shape(own));
  nb::list grids;
  for (std::size_t i = 0; i < levels.size(); ++i)
    grids.append(all.write(targets[i].value, targets[i].name, level_shape(levels[i])));
  without_gil([&] {
    result_of(all.are_in_place ? own.list.collocate(function, all.arrays[0], std::span(all.arrays).subspan(1))
                               : own.list.collocate(function, all.spans[0], std::span(all.spans).subspan(1)));
  });
  return grids;
}

nb::tuple grid_integrate(const GridList& own, nb::handle potentials, nb::handle pab, nb::handle out, bool tau,
                         bool forces, bool virial) {
  const std::size_t count = own.data.levels.size();
  const std::vector<Argument> sources = Argument(potentials, "potentials").items(count);
  const bool needs_pab = forces || virial;
  Argument(pab, "pab").require(!needs_pab || !pab.is_none(), "the forces and the virial need it");
  Operands all;
  for (std::size_t i = 0; i < count; ++i) all.read(sources[i].value, sources[i].name, level_shape(own.data.levels[i]));
  if (needs_pab) all.read(pab, "pab", matrix_shape(own));
  const nb::object hab = all.write(out, "out", matrix_shape(own));
  grid::Derivatives derivatives = without_gil([&] {
    const grid::IntegrateOptions options{tau, forces, virial};
    if (all.are_in_place) {
      return result_of(own.list.integrate(options, std::span(all.arrays).first(count),
                                          needs_pab ? all.arrays[count] : Array<double>(), all.arrays.back()));
    }
    const std::vector<std::span<const double>> views(all.spans.begin(), all.spans.begin() + std::ssize(sources));
    return result_of(
        own.list.integrate(options, views, needs_pab ? all.spans[count] : std::span<double>(), all.spans.back()));
  });
  return nb::make_tuple(
      hab, forces ? to_numpy(std::move(derivatives.forces), {std::ssize(own.data.kinds), 3}) : nb::none(),
      virial ? to_numpy(std::vector(derivatives.virial.begin(), derivatives.virial.end()), {3, 3}) : nb::none());
}

}  // namespace

void bind_grid(nb::module_& module) {
  nb::class_<GridList>(module, "GridList")
      .def_prop_ro("matrix_size", [](const GridList& own) { return own.data.matrix_size; })
      .def_prop_ro("task_count", [](const GridList& own) { return own.data.level.size(); })
      .def("arrays", outline_of)
      .def("layout", layout_of);
  EWALD_DEFINE(module, read_grid_dump, read_grid_input, write_grid_input, grid_from_arrays, grid_from_file,
               grid_from_atoms, grid_moved, grid_collocate, grid_integrate);
}

}  // namespace ewald::python
