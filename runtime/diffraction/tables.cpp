#include "runtime/diffraction/tables.hpp"

#include <fmt/format.h>

#include <cmath>

#include "runtime/diffraction/checks.hpp"
#include "runtime/diffraction/table_states.hpp"

namespace ewald::diffraction {
namespace {

using List = RowError::List;

void check_index(List list, std::size_t row, const Miller& index) {
  if (std::ranges::any_of(index, [](int i) { return i < -limits::miller_index || i > limits::miller_index; })) {
    throw RowError(list, row,
                   fmt::format("the index {} is past the limit of {}", fmt::join(index, " "), limits::miller_index));
  }
}

/// Calls visit(row, index) for every index that a row reaches.
template <class F>
void each_image(const ReflectionList& list, const F& visit) {
  for (std::size_t row = 0; row < list.indices.size(); ++row) {
    const Miller& listed = list.indices[row];
    for (const Mat3& operation : list.operations) {
      const Vec3 image = operation * Vec3{1.0 * listed[0], 1.0 * listed[1], 1.0 * listed[2]};
      const Miller index{static_cast<int>(image.x), static_cast<int>(image.y), static_cast<int>(image.z)};
      visit(row, index);
      if (list.friedel) visit(row, Miller{-index[0], -index[1], -index[2]});
    }
  }
}

IndexBox box_around(const ReflectionList& list) {
  Miller low{};
  Miller high{};
  each_image(list, [&](std::size_t /*row*/, const Miller& index) {
    for (int j = 0; j < 3; ++j) {
      low[j] = std::min(low[j], index[j]);
      high[j] = std::max(high[j], index[j]);
    }
  });
  const IndexBox box{{low[0] - 1, low[1] - 1, low[2] - 1},
                     {high[0] - low[0] + 3, high[1] - low[1] + 3, high[2] - low[2] + 3},
                     static_cast<std::int32_t>(list.indices.size())};
  if (1.0 * box.extent.x * box.extent.y * box.extent.z > limits::index_box) {
    throw InputError(fmt::format("structure_factors.file: the indices span {} x {} x {}, past the limit of {} in all",
                                 box.extent.x - 2, box.extent.y - 2, box.extent.z - 2, limits::index_box));
  }
  return box;
}

Array<std::int32_t> rows_by_index(Engine& engine, const ReflectionList& list, const IndexBox& box) {
  Array<std::int32_t> rows = engine.array<std::int32_t>(std::size_t{1} * box.extent.x * box.extent.y * box.extent.z);
  std::ranges::fill(rows, box.rows);
  const auto at = [&](const Miller& i) -> std::int32_t& {
    return rows[((i[0] - box.low.x) * box.extent.y + i[1] - box.low.y) * box.extent.z + i[2] - box.low.z];
  };
  each_image(list, [&](std::size_t row, const Miller& index) {
    std::int32_t& owner = at(index);
    if (owner != box.rows && owner != static_cast<std::int32_t>(row)) {
      throw RowError(
          List::reflections, row,
          fmt::format("{} and the earlier row {} both reach the index {}; list each reflection once",
                      fmt::join(list.indices[row], " "), fmt::join(list.indices[owner], " "), fmt::join(index, " ")));
    }
    owner = static_cast<std::int32_t>(row);
  });
  if (at({0, 0, 0}) == box.rows) at({0, 0, 0}) = box.rows + 1;
  return rows;
}

void check_values(const StructureFactors::State& state, const ReflectionValues& given) {
  const std::size_t rows = state.box.rows;
  if (given.values.size() != rows || (!given.phases_deg.empty() && given.phases_deg.size() != rows)) {
    throw InputError(fmt::format("structure_factors: {} values and {} phases for {} reflections", given.values.size(),
                                 given.phases_deg.size(), rows));
  }
  const Rule rule = given.are_intensities ? Rule::finite : Rule::not_negative;
  check("structure_factors.default_value", given.default_value, rule);
  for (std::size_t row = 0; row < rows; ++row) {
    check({List::reflections, row, given.are_intensities ? "the intensity" : "the amplitude"}, given.values[row], rule);
    if (!given.phases_deg.empty()) check({List::reflections, row, "the phase"}, given.phases_deg[row]);
  }
  if (!given.phases_deg.empty() && given.are_intensities) refuse("structure_factors.file", "phases need amplitudes");
  if (!given.phases_deg.empty() && state.has_symmetry) {
    refuse("structure_factors.file",
           "phases need point_group = \"1\" and friedel = false, since mates differ in phase");
  }
  if (!given.heavy_atoms.empty() && given.phases_deg.empty()) {
    refuse("structure_factors.heavy_atoms", "heavy atoms need reflections with phases");
  }
  check_count("structure_factors.heavy_atoms", given.heavy_atoms.size(), 0, limits::atoms);
  for (std::size_t row = 0; row < given.heavy_atoms.size(); ++row) {
    const HeavyAtom& atom = given.heavy_atoms[row];
    check({List::atoms, row, "the position"}, atom.position);
    check({List::atoms, row, "B_A2"}, atom.b_factor);
    check({List::atoms, row, "occupancy"}, atom.occupancy);
  }
}

void set_values(Engine& engine, StructureFactors::State& state, const ReflectionValues& given) {
  check_values(state, given);
  std::vector<double> values = given.values;
  values.insert(values.end(), {given.default_value, 0.0});

  std::vector<double> parts;
  std::vector<HeavyAtomSite> sites;
  if (!given.heavy_atoms.empty()) {
    for (std::size_t row = 0; row < values.size(); ++row) {
      const double phase = row < given.phases_deg.size() ? given.phases_deg[row] * degree : 0;
      parts.insert(parts.end(), {values[row] * std::cos(phase), values[row] * std::sin(phase)});
    }
    for (const HeavyAtom& atom : given.heavy_atoms) {
      sites.push_back({{atom.position.x, atom.position.y, atom.position.z}, atom.b_factor / 4, atom.occupancy});
    }
  }
  state.largest_square = 0;
  for (double& value : values) {
    if (!given.are_intensities) value *= value;
    state.largest_square = std::max(state.largest_square, std::abs(value));
  }

  Bundle bundle;
  state.squares = bundle.add(values);
  state.complex_parts = bundle.add(parts);
  state.sites = bundle.add(sites);
  state.values = {engine, bundle.bytes(), "structure_factors"};
  state.atoms = static_cast<int>(sites.size());
  state.has_intensities = given.are_intensities;
  state.has_phases = !given.phases_deg.empty();
  state.phases_deg = std::make_shared<const std::vector<double>>(given.phases_deg);
}

std::shared_ptr<StructureFactors::State> copy_of(const StructureFactors::State* state) {
  if (state == nullptr) refuse("structure_factors", "there is no table to change");
  return std::make_shared<StructureFactors::State>(*state);
}

/// Returns its number of pixels.
std::size_t check_box(std::size_t row, const Shoebox& box, bool needs_index) {
  check_count({List::pixels, row, "n_fast"}, box.n_fast, 1, limits::panel_edge);
  check_count({List::pixels, row, "n_slow"}, box.n_slow, 1, limits::panel_edge);
  if (box.panel < 0 || box.fast < 0 || box.slow < 0 || box.fast > limits::panel_edge - box.n_fast ||
      box.slow > limits::panel_edge - box.n_slow) {
    throw RowError(List::pixels, row,
                   fmt::format("panel {}, fast {}, slow {} is outside the detector", box.panel, box.fast, box.slow));
  }
  if (box.nominal_index.has_value() != needs_index) {
    throw RowError(List::pixels, row, "give every box a nominal index, or none");
  }
  if (box.nominal_index) check_index(List::pixels, row, *box.nominal_index);
  return std::size_t{1} * box.n_fast * box.n_slow;
}

}  // namespace

void Bundle::append(std::span<const std::byte> bytes) {
  bytes_.insert(bytes_.end(), bytes.begin(), bytes.end());
  while (bytes_.size() % 16 != 0) bytes_.emplace_back();
}

StructureFactors::StructureFactors(Engine& engine, const ReflectionList& rows, const ReflectionValues& values) {
  check_operations("structure_factors.point_group", rows.operations);
  check_count("structure_factors.file", rows.indices.size(), 0, limits::index_box);
  for (std::size_t row = 0; row < rows.indices.size(); ++row) check_index(List::reflections, row, rows.indices[row]);
  const auto state = std::make_shared<State>();
  state->box = box_around(rows);
  state->operations = rows.operations;
  state->has_symmetry = rows.friedel || rows.operations.size() > 1;
  set_values(engine, *state, values);
  state->rows = {engine, rows_by_index(engine, rows, state->box), "reflections"};
  state_ = state;
}

StructureFactors StructureFactors::with_values(Engine& engine, const ReflectionValues& values) const {
  const std::shared_ptr<State> state = copy_of(state_.get());
  set_values(engine, *state, values);
  StructureFactors changed;
  changed.state_ = state;
  return changed;
}

StructureFactors StructureFactors::with_scale_factors(Engine& engine, std::span<const double> factors) const {
  const std::shared_ptr<State> state = copy_of(state_.get());
  if (rows() == 0 ? !factors.empty() : factors.size() % rows() != 0) {
    refuse("structure_factors", fmt::format("{} scale factors do not fit {} reflections", factors.size(), rows()));
  }
  state->largest_scale = 1;
  for (std::size_t i = 0; i < factors.size(); ++i) {
    if (!std::isfinite(factors[i])) throw RowError(List::reflections, i % rows(), "a scale factor is not finite");
    state->largest_scale = std::max(state->largest_scale, std::abs(factors[i]));
  }
  state->scale_factors = {engine, factors, "scale_factors"};
  StructureFactors changed;
  changed.state_ = state;
  return changed;
}

StructureFactors StructureFactors::with_b_factor(Engine& engine, const Mat3& reciprocal, double b_factor) const {
  const std::shared_ptr<const State> state = copy_of(state_.get());
  check("crystal.b_factor_A2", b_factor);
  if (b_factor == 0) return *this;
  const IndexBox& box = state->box;
  std::vector<double> damping(box.rows);  // Of each row's amplitude.
  const std::int32_t* row = state->rows.data();
  for (int h = box.low.x; h < box.low.x + box.extent.x; ++h) {
    for (int k = box.low.y; k < box.low.y + box.extent.y; ++k) {
      for (int l = box.low.z; l < box.low.z + box.extent.z; ++l, ++row) {
        if (*row >= box.rows || damping[*row] != 0) continue;
        const Vec3 q = reciprocal * Vec3{1.0 * h, 1.0 * k, 1.0 * l};
        damping[*row] = std::exp(-b_factor * dot(q, q) / 4);
      }
    }
  }

  ReflectionValues damped = values();
  if (damped.default_value != 0) refuse("crystal.b_factor_A2", "it needs listed reflections, and a default_value of 0");
  for (std::size_t i = 0; i < damping.size(); ++i) {
    damped.values[i] *= damped.are_intensities ? damping[i] * damping[i] : damping[i];
    if (b_factor < 0) check("crystal.b_factor_A2: a value that it enlarges", damped.values[i]);
  }
  for (HeavyAtom& atom : damped.heavy_atoms) atom.b_factor += b_factor;
  return with_values(engine, damped);
}

std::size_t StructureFactors::rows() const { return state_ ? state_->box.rows : 0; }

ReflectionValues StructureFactors::values() const {
  if (!state_) return {};
  const std::byte* const bundle = state_->values.data();
  const double* const squares = state_->squares.in(bundle);
  const auto value_of = [&](double square) { return state_->has_intensities ? square : std::sqrt(square); };
  ReflectionValues given{std::vector<double>(rows()), state_->has_intensities, value_of(squares[rows()]),
                         *state_->phases_deg};
  std::transform(squares, squares + rows(), given.values.begin(), value_of);
  for (const HeavyAtomSite& site : std::span(state_->sites.in(bundle), state_->atoms)) {
    given.heavy_atoms.push_back(
        {{site.position.x, site.position.y, site.position.z}, 4 * site.quarter_b, site.occupancy});
  }
  return given;
}

std::size_t StructureFactors::bytes() const {
  return state_ ? state_->rows.bytes() + state_->values.bytes() + state_->scale_factors.bytes() : 0;
}

PixelSelection::PixelSelection(Engine& engine, std::vector<Shoebox> boxes) {
  if (boxes.empty()) refuse("pixels", "there are no pixels to compute");
  const auto state = std::make_shared<State>();
  std::size_t count = 0;
  for (std::size_t row = 0; row < boxes.size(); ++row) {
    const Shoebox& box = boxes[row];
    count += check_box(row, box, boxes[0].nominal_index.has_value());
    state->bounds.panel = std::max(state->bounds.panel, box.panel);
    state->bounds.n_fast = std::max(state->bounds.n_fast, box.fast + box.n_fast);
    state->bounds.n_slow = std::max(state->bounds.n_slow, box.slow + box.n_slow);
  }
  check_count("pixels", count, 1, limits::pixels);
  const Array<ListedPixel> pixels = engine.array<ListedPixel>(count);
  ListedPixel* next = pixels.data();
  for (const Shoebox& box : boxes) {
    const auto [h, k, l] = box.nominal_index.value_or(Miller{});
    for (int slow = box.slow; slow < box.slow + box.n_slow; ++slow) {
      for (int fast = box.fast; fast < box.fast + box.n_fast; ++fast) {
        *next++ = {box.panel,
                   static_cast<std::uint16_t>(fast),
                   static_cast<std::uint16_t>(slow),
                   static_cast<std::int16_t>(h),
                   static_cast<std::int16_t>(k),
                   static_cast<std::int16_t>(l),
                   0};
      }
    }
  }
  state->pixels = {engine, pixels, "pixels"};
  state->boxes = std::move(boxes);
  state_ = state;
}

std::span<const Shoebox> PixelSelection::boxes() const {
  return state_ ? std::span<const Shoebox>(state_->boxes) : std::span<const Shoebox>();
}

std::size_t PixelSelection::bytes() const { return state_ ? state_->pixels.bytes() + boxes().size_bytes() : 0; }

Observations::Observations(Engine& engine, std::span<const Observation> pixels, double readout_sigma) {
  check("likelihood.readout_sigma_photons", readout_sigma, Rule::not_negative);
  const Array<ObservedPixel> packed = engine.array<ObservedPixel>(pixels.size());
  for (std::size_t row = 0; row < pixels.size(); ++row) {
    const Observation& pixel = pixels[row];
    check({List::observations, row, "observed"}, pixel.observed);
    check({List::observations, row, "background"}, pixel.background);
    check_count({List::observations, row, "multiplicity"}, pixel.multiplicity, 1, limits::pixels);
    packed[row] = {pixel.observed, pixel.background, pixel.trusted ? 1.0 / pixel.multiplicity : 0};
  }
  const auto state = std::make_shared<State>();
  state->pixels = {engine, packed, "observations"};
  state->readout_sigma = readout_sigma;
  state_ = state;
}

}  // namespace ewald::diffraction
