#include "runtime/density/density.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "codelets/core/error.hpp"
#include "codelets/density/factors.hpp"
#include "runtime/density/backward.hpp"
#include "runtime/density/solvent_mask.hpp"
#include "runtime/density/tables.hpp"
#include "runtime/model/require.hpp"

namespace ewald::density {
namespace {

using model::require_within;

/// 0 0 0 comes first.
Array<model::Miller> list_reflections(Engine& engine, const Mat3& axes, const model::SpaceGroup& group, double d_min) {
  const Sampling finest(axes, d_min / (2 * oversampling), d_min);
  const Mat3 reciprocal = transposed(inverse(axes));
  const auto& highest = finest.box.highest;
  std::vector<model::Miller> list{{0, 0, 0}};
  for (int h = -highest[0]; h <= highest[0]; ++h) {
    for (int k = -highest[1]; k <= highest[1]; ++k) {
      for (int l = -highest[2]; l <= highest[2]; ++l) {
        const model::Miller hkl{h, k, l};
        const Vec3 s = model::to_vector(hkl) * reciprocal;
        if (dot(s, s) > finest.reach || dot(s, s) == 0) continue;
        if (group.is_in_asymmetric_unit(hkl) && !group.is_absent(hkl)) list.push_back(hkl);
      }
    }
  }
  if (list.size() == 1) throw InputError(fmt::format("this cell has no reflection up to {} Å", d_min));
  Array<model::Miller> array = engine.array<model::Miller>(list.size());
  std::ranges::copy(list, array.begin());
  return array;
}

Buffer<const Operation> to_buffer(Engine& engine, const std::vector<Operation>& operations) {
  const Array<Operation> array = engine.array<Operation>(operations.size());
  std::ranges::copy(operations, array.begin());
  return engine.constant(array, "symmetry");
}

FormFactors form_factors_of(std::span<const Atom> atoms, const Settings& settings, bool is_direct) {
  FormFactors factors;
  for (const Atom& atom : atoms) {
    const int element = atom.atomic_number;
    if (factors.real.contains(element)) continue;
    const std::complex<double> anomalous = settings.energy_ev ? dispersion(element, *settings.energy_ev) : 0;
    if (!std::isfinite(std::abs(anomalous))) {
      throw InputError(fmt::format("the energy lies on an edge of element {}, where f' has no value", element));
    }
    FormFactor terms = tabulated_form_factor(element);
    terms.back().amplitude += anomalous.real();
    factors.real[element] = is_direct ? terms : shortened(terms, settings.d_min);
    factors.imaginary[element] = {{anomalous.imag(), 0}};
  }
  return factors;
}

/// With one for 0 0 0 first.
Array<ReflectionWeight> joined_weights(Engine& engine, std::span<const std::complex<double>> by_plus,
                                       std::span<const std::complex<double>> by_minus) {
  Array<ReflectionWeight> weights = engine.array<ReflectionWeight>(by_plus.size() + 1);
  weights[0] = {};
  for (std::size_t i = 0; i < by_plus.size(); ++i) {
    const std::complex<double> minus = by_minus.empty() ? 0 : by_minus[i];
    weights[i + 1] = {{by_plus[i].real(), by_plus[i].imag()}, {minus.real(), minus.imag()}};
  }
  return weights;
}

}  // namespace

void Atom::validate() const {
  constexpr double farthest = 1e6, lowest_b = -20, highest_b = 10000;
  require_within("its atomic number", atomic_number, 1, heaviest_element);
  for (int i = 0; i < 3; ++i) require_within("a coordinate", position[i], -farthest, farthest, " Å");
  require_within("its occupancy", occupancy, -1000, 1000);
  if (!u) return require_within("its B factor", b_factor, lowest_b, highest_b, " Å²");
  const Mat3 skew = *u - transposed(*u);
  if (!(dot(skew, skew) <= 1e-12 * dot(*u, *u))) throw InputError("its tensor U must be finite and symmetric");
  for (const double b : eigenvalues(b_per_u * *u))
    require_within("a principal B factor", b, lowest_b, highest_b, " Å²");
}

void Settings::validate() const {
  require_within("d-min", d_min, 0.25, 1000, " Å");  // The form factors end at 0.25 Å.
  if (energy_ev) require_within("the energy", *energy_ev, 1000, 200000, " eV");
  if (!solvent) return;
  require_within("the solvent's density", solvent->density, 0, 5, " e/Å³");
  require_within("the solvent's B factor", solvent->b_factor, 0, 1000, " Å²");
}

struct Calculator::State {
  Engine& engine;
  Settings settings;
  Mat3 to_fractions;
  Mat3 axes;  // Of the nearest cell that has the symmetry.
  Buffer<const Operation> primitive_operations, all_operations;
  Array<model::Miller> hkl;
  std::vector<Range> ranges;  // Of those, for a task each.
  std::vector<Buffer<const model::Miller>> hkl_of_range;
  Buffer<const model::Miller> all_hkl;

  double centrings() const { return 1.0 * all_operations.size() / primitive_operations.size(); }

  bool is_direct(std::size_t atoms) const {
    if (settings.summation != Summation::automatic) return settings.summation == Summation::direct;
    return 1.0 * atoms * hkl.size() * primitive_operations.size() <= max_direct_terms;
  }

  Contents place(std::span<const Atom> atoms) const {
    if (atoms.size() > max_atoms) {
      throw InputError(fmt::format("there are {} atoms, but the limit is {}", atoms.size(), max_atoms));
    }
    Contents contents{axes, atoms, std::vector<Vec3>(atoms.size())};
    for (std::size_t i = 0; i < atoms.size(); ++i) {
      try {
        atoms[i].validate();
      } catch (const InputError& error) {
        throw InputError(fmt::format("atom {}, counted from 0: {}", i, error.what()));
      }
      const Vec3 f = atoms[i].position * to_fractions;
      contents.fractions[i] = {f.x - std::floor(f.x), f.y - std::floor(f.y), f.z - std::floor(f.z)};
    }
    return contents;
  }
};

Calculator::Calculator(Engine& engine, const model::UnitCell& cell, const model::SpaceGroup& space_group,
                       const Settings& settings) {
  settings.validate();
  space_group.require_compatible(cell);
  const Symmetry symmetry = symmetry_of(space_group);
  State state{engine,
              settings,
              inverse(cell.axes()),
              space_group.symmetrized(cell).axes(),
              to_buffer(engine, symmetry.primitive),
              to_buffer(engine, symmetry.all)};
  state.hkl = list_reflections(engine, state.axes, space_group, settings.d_min);
  constexpr double typical_atoms = 1000;  // They are not known yet. This decides only the size of the tasks.
  const double work = settings.summation == Summation::direct ? typical_atoms : 1;
  state.ranges = Item(engine).split(Factors::cost({}, state.hkl.size(), symmetry.primitive.size(), 0, 0, 0) * work,
                                    state.hkl.size());
  for (const Range& range : state.ranges) {
    state.hkl_of_range.push_back(engine.constant(state.hkl.slice(range.first, range.count), "indices"));
  }
  state.all_hkl = engine.constant(state.hkl, "indices");
  state_ = std::make_shared<const State>(std::move(state));
}

Array<model::Miller> Calculator::hkl() const { return state_->hkl.slice(1, state_->hkl.size() - 1); }

Future<StructureFactors> Calculator::compute(std::span<const Atom> atoms) const {
  const State& state = *state_;
  const Settings& settings = state.settings;
  const Contents contents = state.place(atoms);
  const bool is_direct = state.is_direct(atoms.size());
  const FormFactors form_factors = form_factors_of(atoms, settings, is_direct);
  const auto plus = state.engine.array<std::complex<double>>(state.hkl.size());
  const auto minus = state.engine.array<std::complex<double>>(settings.energy_ev ? state.hkl.size() : 0);
  std::ranges::fill(plus, 0.0);
  std::ranges::fill(minus, 0.0);

  Item item(state.engine);
  std::vector<Reflections> reflections;
  for (const Range& range : state.ranges) {
    const auto output = [&](const Array<std::complex<double>>& all) {
      return item.output(all.empty() ? all : all.slice(range.first, range.count), "structure factors");
    };
    reflections.push_back({state.hkl_of_range[reflections.size()], output(plus), output(minus)});
  }
  const auto operations = static_cast<double>(state.primitive_operations.size());
  if (is_direct) {
    submit_direct_factors(item, {contents, form_factors, state.primitive_operations, state.centrings()}, reflections);
  }
  for (const bool is_imaginary : {false, true}) {
    if (is_direct || (is_imaginary && !settings.energy_ev)) continue;
    for (Layer& layer :
         submit_atoms(item, contents, is_imaginary ? form_factors.imaginary : form_factors.real, settings.d_min)) {
      layer.weight = state.centrings();
      layer.is_imaginary = is_imaginary;
      submit_transform(item, layer, state.axes, state.primitive_operations, reflections);
    }
  }
  if (settings.solvent) {
    // The mask has the whole cell. The mean over the operations takes out what its grid lacks of their symmetry.
    Layer mask = submit_solvent_mask(item, contents, state.all_operations, settings.d_min);
    mask.weight = settings.solvent->density / operations;
    mask.blur = -settings.solvent->b_factor;
    submit_transform(item, mask, state.axes, state.primitive_operations, reflections);
  }
  return item.finish([hkl = state.hkl, plus, minus] {
    const auto rest = [](const auto& all) { return all.empty() ? all : all.slice(1, all.size() - 1); };
    return StructureFactors{rest(hkl), rest(plus), rest(minus), plus[0].real()};
  });
}

Future<std::vector<AtomGradient>> Calculator::backward(std::span<const Atom> atoms,
                                                       std::span<const std::complex<double>> by_plus,
                                                       std::span<const std::complex<double>> by_minus) const {
  const State& state = *state_;
  const std::size_t count = state.hkl.size() - 1;
  if (by_plus.size() != count || (!by_minus.empty() && by_minus.size() != count)) {
    throw InputError(fmt::format("there are {} and {} weights for the two mates of {} reflections", by_plus.size(),
                                 by_minus.size(), count));
  }
  const Contents contents = state.place(atoms);
  if (atoms.empty()) return ready_future(std::vector<AtomGradient>());
  const bool is_direct = state.is_direct(atoms.size());
  const FormFactors form_factors = form_factors_of(atoms, state.settings, is_direct);
  const Array<SiteGradient> sums = state.engine.array<SiteGradient>(atoms.size());
  std::ranges::fill(sums, SiteGradient{});

  Item item(state.engine);
  const Scatterers scatterers{contents, form_factors, state.primitive_operations, state.centrings()};
  const WeightedReflections reflections{state.all_hkl,
                                        item.input(joined_weights(state.engine, by_plus, by_minus), "weights")};
  if (is_direct) {
    submit_direct_gradient(item, scatterers, reflections, sums);
  } else {
    submit_map_gradient(item, scatterers, reflections, sums, state.settings.d_min);
  }
  return item.finish([sums, to_fractions = state.to_fractions] {
    std::vector<AtomGradient> gradients;
    gradients.reserve(sums.size());
    for (const SiteGradient& sum : sums) gradients.push_back({to_fractions * sum.fraction, sum.occupancy, sum.b});
    return gradients;
  });
}

}  // namespace ewald::density
