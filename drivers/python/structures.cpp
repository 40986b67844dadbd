// Atoms and their structure factors.
#include <algorithm>
#include <cmath>

#include "drivers/python/arrays.hpp"
#include "drivers/python/models.hpp"
#include "drivers/python/module.hpp"
#include "runtime/io/atoms/model_file.hpp"
#include "runtime/io/output_file.hpp"
#include "runtime/io/reflections/factor_files.hpp"
#include "runtime/io/reflections/structure_factor_file.hpp"

namespace ewald::python {
namespace {

struct Factors {
  density::Structure crystal;  // Without its atoms.
  density::Settings settings;
  density::StructureFactors values;
};

void add_indices(nb::dict& table, const Array<model::Miller>& indices) {
  const int* const first = indices.empty() ? nullptr : indices[0].data();
  for (int axis = 0; const char* name : {"h", "k", "l"}) {
    table[name] = numpy_view(indices.owner(), first == nullptr ? first : first + axis++, nb::dtype<int>(),
                             {std::ssize(indices)}, {3});
  }
}

nb::tuple read_model(nb::handle path) {
  const auto file = as<std::filesystem::path>({path, "path"});
  const density::Structure structure = without_gil([&] { return density::read_model(file); });
  const bool has_tensors = std::ranges::any_of(structure.atoms, [](const auto& atom) { return atom.u.has_value(); });
  std::vector<int> elements;
  std::vector<double> positions, occupancies, b_factors, tensors;
  for (const density::Atom& atom : structure.atoms) {
    elements.push_back(atom.atomic_number);
    positions.insert(positions.end(), {atom.position.x, atom.position.y, atom.position.z});
    occupancies.push_back(atom.occupancy);
    b_factors.push_back(atom.b_factor);
    for (int i = 0; i < 9 && has_tensors; ++i) tensors.push_back(atom.u ? atom.u->row[i / 3][i % 3] : NAN);
  }
  const std::int64_t atoms = std::ssize(elements);
  return nb::make_tuple(to_python(structure.cell), to_python(structure.space_group.name()), to_numpy(elements),
                        to_numpy(positions, {atoms, 3}), to_numpy(occupancies), to_numpy(b_factors),
                        has_tensors ? to_numpy(tensors, {atoms, 3, 3}) : nb::none());
}

/// The last call's, since atoms that move cost less with it.
density::Calculator calculator_for(const density::Structure& structure, const density::Settings& settings) {
  const auto& [a, b, c, alpha, beta, gamma] = structure.cell;
  const density::BulkSolvent solvent = settings.solvent.value_or(density::BulkSolvent{-1, -1});
  using Key = std::pair<std::string, std::array<double, 11>>;
  const Key key{structure.space_group.hall(),
                {a, b, c, alpha, beta, gamma, settings.d_min, settings.energy_ev.value_or(0), solvent.density,
                 solvent.b_factor, static_cast<double>(settings.summation)}};
  static auto& last = *new std::optional<std::pair<Key, density::Calculator>>;  // The GIL guards it.
  Engine& running = engine();
  if (last && last->first == key) return last->second;
  const density::Calculator made =
      without_gil([&] { return density::Calculator(running, structure.cell, structure.space_group, settings); });
  return last.emplace(key, made).second;
}

Factors structure_factors(nb::handle given, const nb::dict& keywords) {
  Factors factors{structure_from(given)};
  density::Settings& settings = factors.settings;
  Options options(keywords);
  options.take_positive("d_min", settings.d_min);
  options.take_positive("energy_eV", settings.energy_ev);
  bool has_solvent = false;
  options.take("solvent", has_solvent);
  density::BulkSolvent solvent;
  options.take("k_sol", solvent.density);
  options.take("b_sol", solvent.b_factor);
  if (has_solvent || options["k_sol"] || options["b_sol"]) settings.solvent = solvent;
  settings.summation =
      static_cast<density::Summation>(options.choice("summation", {"fft", "direct", "automatic"}).value_or(0));
  settings.validate();
  const density::Calculator calculator = calculator_for(factors.crystal, settings);
  factors.values = without_gil([&] { return result_of(calculator.compute(factors.crystal.atoms)); });
  factors.crystal.atoms = {};
  return factors;
}

/// By the positions, the occupancies and the B factors of the structure that gave the factors.
nb::tuple factors_backward(const Factors& factors, nb::handle given, nb::handle by_plus, nb::handle by_minus) {
  const density::Structure structure = structure_from(given);
  const auto plus = to_vector<std::complex<double>>(by_plus, "by_plus");
  const auto minus = to_vector<std::complex<double>>(by_minus, "by_minus");
  const density::Calculator calculator = calculator_for(structure, factors.settings);
  std::vector<double> positions, occupancies, b_factors;
  for (const density::AtomGradient& atom :
       without_gil([&] { return result_of(calculator.backward(structure.atoms, plus, minus)); })) {
    positions.insert(positions.end(), {atom.position.x, atom.position.y, atom.position.z});
    occupancies.push_back(atom.occupancy);
    b_factors.push_back(atom.b_factor);
  }
  return nb::make_tuple(to_numpy(positions, {std::ssize(occupancies), 3}), to_numpy(occupancies), to_numpy(b_factors));
}

nb::tuple parts_of(const Factors& factors) {
  const density::StructureFactors& own = factors.values;
  nb::dict table;
  add_indices(table, own.hkl);
  table["plus"] = to_numpy(own.plus);
  if (factors.settings.energy_ev) table["minus"] = to_numpy(own.minus);
  return nb::make_tuple(to_python(factors.crystal.cell), to_python(factors.crystal.space_group.name()), table,
                        own.f000);
}

nb::object is_centric(const Factors& factors) {
  std::vector<std::uint8_t> flags;
  for (const model::Miller& hkl : factors.values.hkl)
    flags.push_back(factors.crystal.space_group.is_centric(hkl) ? 1 : 0);
  return to_numpy(std::move(flags));
}

void write_factors(const Factors& own, nb::handle path, int format) {
  const FileKind kind = std::array{FileKind::calculated_mtz, FileKind::factors_csv, FileKind::map}.at(format);
  OutputFile file(as<std::filesystem::path>({path, "path"}), kind);
  without_gil([&] {
    file.write([&](std::ostream& out) {
      if (kind == FileKind::calculated_mtz) density::write_mtz(out, own.crystal, own.settings, own.values);
      if (kind == FileKind::factors_csv) density::write_csv(out, own.crystal, own.values);
      if (kind == FileKind::map) density::write_map(out, own.crystal, own.values);
    });
    file.commit();
  });
}

nb::tuple read_structure_factors(nb::handle path, nb::handle columns, nb::handle phase) {
  const auto file = as<std::filesystem::path>({path, "path"});
  const io::StructureFactorColumns wanted{as<std::vector<std::string>>({columns, "columns"}),
                                          as<std::string>({phase, "phase_column"})};
  io::StructureFactorList list = without_gil([&] { return io::read_structure_factors(file, wanted); });
  nb::dict table;
  add_indices(table, as_array(std::move(list.indices)));
  table[list.are_intensities ? "I" : "F"] = to_numpy(std::move(list.values));
  if (!wanted.phase.empty()) table["phase_deg"] = to_numpy(std::move(list.phases_deg));
  const auto [a, b, c, alpha, beta, gamma] = list.unit_cell;
  return nb::make_tuple(a > 0 ? to_python(model::UnitCell{a, b, c, alpha, beta, gamma}) : nb::none(),
                        list.hall.empty() ? nb::none() : to_python(model::SpaceGroup::from_hall(list.hall).name()),
                        table, list.friedel);
}

}  // namespace

density::Structure structure_from(nb::handle structure) {
  const Argument given(structure, "structure");
  density::Structure own{as<model::UnitCell>(given.attribute("cell"))};
  own.space_group = space_group_of(given.attribute("space_group"), own.cell);
  const auto elements = to_vector<int>(given.attribute("atomic_number").value, "structure.atomic_number");
  const std::int64_t atoms = std::ssize(elements);
  const auto reals = [&](const char* key, const Shape& shape) {
    const Argument member = given.attribute(key);
    return to_vector<double>(member.value, member.name, shape);
  };
  const auto positions = reals("position", {atoms, 3}), occupancies = reals("occupancy", {atoms}),
             b_factors = reals("b_factor", {atoms});
  const auto tensors = given.attribute("u").value.is_none() ? std::vector<double>() : reals("u", {atoms, 3, 3});
  const auto vector_at = [](const double* v) { return Vec3{v[0], v[1], v[2]}; };
  own.atoms.reserve(atoms);
  for (std::int64_t i = 0; i < atoms; ++i) {
    own.atoms.push_back({elements[i], vector_at(&positions[3 * i]), occupancies[i], b_factors[i]});
    if (tensors.empty() || std::isnan(tensors[9 * i])) continue;
    const double* const u = &tensors[9 * i];
    own.atoms.back().u = from_rows(vector_at(u), vector_at(u + 3), vector_at(u + 6));
  }
  return own;
}

void bind_structures(nb::module_& module) {
  nb::class_<Factors>(module, "Factors").def("parts", parts_of).def("is_centric", is_centric);
  EWALD_DEFINE(module, read_model, structure_factors, factors_backward, write_factors, read_structure_factors);
}

}  // namespace ewald::python
