#include "runtime/density/atom_grids.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "codelets/density/ellipsoids.hpp"
#include "runtime/density/tables.hpp"
#include "runtime/grid/grid.hpp"

namespace ewald::density {
namespace {

// Each of these is the exponent of an error, beside what the sharpest Gaussian gives to the same reflection.
constexpr double aliasing = 10;  // At the edge of the resolution; it falls quickly further in.
constexpr double fading = 11.5;  // Of a Gaussian past the resolution of a coarse grid.
/// A Gaussian ends where it has fallen by this exponent.
constexpr double cutoff = 14;
constexpr int max_levels = LevelChoice::max_levels;

struct Gaussian {
  std::int32_t atom;
  std::int32_t level;
  double amplitude;
  double b;                  // What its term adds to the atom's own B factor.
  double narrowest, widest;  // Its principal B factors.
};

double radius_for(double b) { return std::sqrt(cutoff * b) / (2 * pi); }

std::array<std::array<double, 3>, 3> to_rows(const Mat3& m) {
  return {{{m.row[0].x, m.row[0].y, m.row[0].z},
           {m.row[1].x, m.row[1].y, m.row[1].z},
           {m.row[2].x, m.row[2].y, m.row[2].z}}};
}

class AtomGrids {
 public:
  AtomGrids(Item& item, const Contents& contents, double d_min) : item_(item), contents_(contents), d_min_(d_min) {}

  std::vector<Layer> submit(const std::map<int, FormFactor>& form_factors) {
    list_gaussians(form_factors);
    if (gaussians_.empty()) return {};
    choose_levels();
    const std::vector<grid::Slab> slabs = submit_spheres();
    item_.set_priority(5);
    for (std::size_t level = 0; level < layers_.size(); ++level) submit_ellipsoids(level, slabs);
    for (const grid::Slab& slab : slabs) layers_[slab.level].slabs.push_back(slab.values);
    return std::move(layers_);
  }

 private:
  void list_gaussians(const std::map<int, FormFactor>& form_factors) {
    std::size_t max_terms = 0;
    for (const auto& [element, terms] : form_factors) max_terms = std::max(max_terms, terms.size());
    gaussians_.reserve(max_terms * contents_.atoms.size());
    for (std::size_t i = 0; i < contents_.atoms.size(); ++i) {
      const Atom& atom = contents_.atoms[i];
      const std::array b = atom.u ? eigenvalues(b_per_u * *atom.u) : std::array{atom.b_factor, 0.0, atom.b_factor};
      for (const FormTerm& term : form_factors.at(atom.atomic_number)) {
        const double amplitude = atom.occupancy * term.amplitude;
        if (amplitude == 0) continue;
        gaussians_.push_back({static_cast<std::int32_t>(i), 0, amplitude, term.b, b[0] + term.b, b[2] + term.b});
      }
    }
  }

  /// Also blurs the Gaussians.
  void choose_levels() {
    const LevelChoice choice(std::ranges::min(gaussians_, {}, &Gaussian::narrowest).narrowest, d_min_);
    const double blur = choice.blur;
    std::array<std::vector<Vec3>, max_levels> positions;
    std::array<std::int32_t, max_levels> latest_atom{};
    std::array<double, max_levels> widest{};
    for (Gaussian& gaussian : gaussians_) {
      gaussian.level = choice.level_of(gaussian.narrowest);
      gaussian.b += blur;
      gaussian.widest += blur;
      std::vector<Vec3>& own = positions[gaussian.level];
      if (own.empty()) own.reserve(contents_.atoms.size());
      if (std::exchange(latest_atom[gaussian.level], gaussian.atom) != gaussian.atom || own.empty())
        own.push_back(contents_.fractions[gaussian.atom]);
      widest[gaussian.level] = std::max(widest[gaussian.level], gaussian.widest);
    }
    std::array<int, max_levels> layer_of{};
    for (int level = 0; level < max_levels; ++level) {
      if (positions[level].empty()) continue;
      layer_of[level] = static_cast<int>(layers_.size());
      layers_.push_back({.sampling = Sampling(contents_.cell_axes, choice.spacing_of(level), d_min_), .blur = blur});
      layers_.back().sampling.crop(positions[level], radius_for(widest[level]));
    }
    for (Gaussian& gaussian : gaussians_) gaussian.level = layer_of[gaussian.level];
  }

  /// To the grid system, each isotropic Gaussian is the product of a primitive of one large s shell with the
  /// constant 1.
  std::vector<grid::Slab> submit_spheres() {
    const Mat3& axes = contents_.cell_axes;
    const bool orthorhombic = axes.row[1].x == 0 && axes.row[2].x == 0 && axes.row[2].y == 0;
    std::vector<grid::Level> levels;
    std::vector<double> roundings;  // The grid system's stepped spheres reach at least this much past their radius.
    for (const Layer& layer : layers_) {
      const auto& [period, stored, shift, highest] = layer.sampling.box;
      const Mat3& steps = layer.sampling.steps;
      levels.push_back({std::to_array(period),
                        std::to_array(stored),
                        std::to_array(shift),
                        {},
                        to_rows(steps),
                        to_rows(inverse(steps))});
      roundings.push_back(orthorhombic ? std::min({steps.row[0].x, steps.row[1].y, steps.row[2].z}) : 0);
    }
    grid::BasisSet basis{
        .lmin = {0}, .lmax = {0}, .nsgf_set = {1}, .first_sgf = {0}, .nsgf = 1, .zet = {0}, .sphi = {1}};
    std::vector<int> level, atom;
    std::vector<double> radius;
    for (std::vector<int>* column : {&level, &atom}) column->reserve(gaussians_.size());
    for (std::vector<double>* column : {&radius, &basis.zet, &basis.sphi}) column->reserve(gaussians_.size() + 1);
    for (const Gaussian& gaussian : gaussians_) {
      if (contents_.atoms[gaussian.atom].u) continue;
      const double per_b = 4 * pi / gaussian.widest;
      basis.zet.push_back(pi * per_b);
      basis.sphi.push_back(gaussian.amplitude * per_b * std::sqrt(per_b));
      level.push_back(gaussian.level);
      atom.push_back(gaussian.atom);
      radius.push_back(radius_for(gaussian.widest) - roundings[gaussian.level]);
    }
    basis.npgf = {basis.maxco = basis.maxpgf = static_cast<int>(basis.zet.size())};

    const std::size_t atoms = contents_.atoms.size();
    std::vector<double> positions;
    positions.reserve(3 * atoms);
    for (const Vec3& fraction : contents_.fractions) {
      const Vec3 position = fraction * axes;
      positions.insert(positions.end(), {position.x, position.y, position.z});
    }
    std::vector<int> counting(std::max(atoms, level.size() + 1));
    std::iota(counting.begin(), counting.end(), 0);
    const std::vector<int> zeros(counting.size());
    const Array<double> rab = item_.engine().array<double>(3 * level.size());  // The pool spares page faults.
    std::ranges::fill(rab, 0.0);
    const std::span<const int> none = std::span{zeros}.first(level.size());
    const std::span<const int> primitive = std::span{counting}.subspan(1, level.size());
    const grid::TaskList list(item_.engine(),
                              {.orthorhombic = orthorhombic,
                               .positions = positions,
                               .kinds = std::span{zeros}.first(atoms),
                               .basis_sets = {&basis, 1},
                               .levels = levels,
                               .block_offsets = std::span{counting}.first(atoms),
                               .tasks = {level, atom, atom, none, primitive, atom, none, none, none, radius, rab}});
    const Array<double> ones = item_.engine().array<double>(list.matrix_size());
    std::ranges::fill(ones, 1.0);
    return list.collocate(item_, grid::Function::AB, ones);
  }

  Ellipsoid to_ellipsoid(const Gaussian& gaussian) const {
    const Sampling& sampling = layers_[gaussian.level].sampling;
    const Mat3 b = b_per_u * contents_.atoms[gaussian.atom].u.value_or(zero_matrix) + gaussian.b * Mat3{};
    const Mat3 form = 4 * pi * pi * (sampling.steps * inverse(b) * transposed(sampling.steps));
    const auto& [x, y, z] = form.row;
    const double height = gaussian.amplitude * std::sqrt(64 * pi * pi * pi / determinant(b));
    Ellipsoid ellipsoid{{}, {}, {}, x.x, y.y, z.z, x.y, x.z, y.z, height, cutoff};
    const Mat3 spread = inverse(form);
    for (int i = 0; i < 3; ++i) {
      const double steps = contents_.fractions[gaussian.atom][i] * sampling.box.period[i];
      const int cell = static_cast<int>(steps);
      ellipsoid.cell[i] = wrap(cell - sampling.box.shift[i], sampling.box.period[i]);
      ellipsoid.centre[i] = steps - cell;
      ellipsoid.extent[i] = static_cast<int>(std::sqrt(cutoff * spread.row[i][i]));
    }
    return ellipsoid;
  }

  void submit_ellipsoids(std::size_t level, const std::vector<grid::Slab>& slabs) {
    std::vector<Ellipsoid> ellipsoids;
    for (const Gaussian& gaussian : gaussians_) {
      if (std::cmp_equal(gaussian.level, level) && contents_.atoms[gaussian.atom].u)
        ellipsoids.push_back(to_ellipsoid(gaussian));
    }
    if (ellipsoids.empty()) return;
    std::ranges::stable_sort(ellipsoids, {}, [](const Ellipsoid& e) { return e.cell[2]; });
    Ellipsoids::Params params{layers_[level].sampling.box};
    std::vector<std::int32_t> starts(params.box.period[2] + 1);
    double points = 0;
    for (const Ellipsoid& e : ellipsoids) {
      ++starts[e.cell[2] + 1];
      params.extent = std::max(params.extent, e.extent[2]);
      points += 4.2 * (e.extent[0] + 1) * (e.extent[1] + 1) * (e.extent[2] + 1);
    }
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    const Buffer<const Ellipsoid> list = item_.copy_in<Ellipsoid>(ellipsoids, "atoms");
    const Buffer<const std::int32_t> by_plane = item_.copy_in<std::int32_t>(starts, "atoms");
    for (const grid::Slab& slab : slabs) {
      if (slab.level != level) continue;
      params.planes = {static_cast<int>(slab.planes.first), static_cast<int>(slab.planes.count)};
      params.points = points * params.planes.count / params.box.stored[2];
      item_.submit<Ellipsoids>(params, list, by_plane, slab.values);
    }
  }

  Item& item_;
  const Contents& contents_;
  double d_min_;
  std::vector<Gaussian> gaussians_;
  std::vector<Layer> layers_;
};

}  // namespace

LevelChoice::LevelChoice(double sharpest_b, double d_min)
    : sharpest(sharpest_b),
      blur(aliasing * d_min * d_min / (oversampling * (oversampling - 1)) - sharpest_b),
      finest_spacing(d_min / (2 * oversampling)) {}

double LevelChoice::min_b(int level) const {
  if (level == 0) return -HUGE_VAL;
  if (level == max_levels) return HUGE_VAL;
  // A grid resolves twice its spacing h, where a B factor has the exponent B / 16h².
  return sharpest + 16 * fading * spacing_of(level) * spacing_of(level);
}

int LevelChoice::level_of(double b) const {
  int level = 0;
  while (b >= min_b(level + 1)) ++level;
  return level;
}

std::vector<Layer> submit_atoms(Item& item, const Contents& contents, const std::map<int, FormFactor>& form_factors,
                                double d_min) {
  return AtomGrids(item, contents, d_min).submit(form_factors);
}

}  // namespace ewald::density
