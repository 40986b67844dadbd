#include "tests/codelets/diffraction/reference.hpp"

#include <algorithm>
#include <cmath>
#include <complex>
#include <numbers>

namespace ewald::diffraction {
namespace {

using Long = long double;
constexpr Long pi_long = std::numbers::pi_v<Long>;
constexpr Long radian = pi_long / 180;

struct V {
  Long x = 0, y = 0, z = 0;
  V() = default;
  V(Long a, Long b, Long c) : x(a), y(b), z(c) {}
  V(Vec3 a) : x(a.x), y(a.y), z(a.z) {}
  V operator+(const V& b) const { return {x + b.x, y + b.y, z + b.z}; }
  V operator-(const V& b) const { return {x - b.x, y - b.y, z - b.z}; }
  V operator*(Long s) const { return {x * s, y * s, z * s}; }
  Long dot(const V& b) const { return x * b.x + y * b.y + z * b.z; }
  V cross(const V& b) const { return {y * b.z - z * b.y, z * b.x - x * b.z, x * b.y - y * b.x}; }
  V each(const V& b) const { return {x * b.x, y * b.y, z * b.z}; }
  Long square() const { return dot(*this); }
  V unit() const { return *this * (1 / std::sqrt(square())); }
};

struct M {
  V a{1, 0, 0}, b{0, 1, 0}, c{0, 0, 1};  // Rows.
  static M of(const Mat3& m) { return {m.row[0], m.row[1], m.row[2]}; }
  V operator*(const V& v) const { return {a.dot(v), b.dot(v), c.dot(v)}; }
  M t() const { return {{a.x, b.x, c.x}, {a.y, b.y, c.y}, {a.z, b.z, c.z}}; }
  M operator*(const M& m) const { return {m.t() * a, m.t() * b, m.t() * c}; }
  M times(Long s) const { return {a * s, b * s, c * s}; }
  Long det() const { return a.dot(b.cross(c)); }
  M inverse_t() const { return M{b.cross(c), c.cross(a), a.cross(b)}.times(1 / det()); }
};

M turn(const V& u, Long degrees) {
  const Long c = std::cos(degrees * radian);
  const Long s = std::sin(degrees * radian);
  const auto turned = [&](const V& v) { return v * c + u.cross(v) * s + u * (u.dot(v) * (1 - c)); };
  return M{turned({1, 0, 0}), turned({0, 1, 0}), turned({0, 0, 1})}.t();
}

/// The shot with the input of one parameter moved by `by`.
class Model {
 public:
  Model(const Recipe& recipe, std::string_view name, Long by) : recipe(recipe), name_(name), by_(by) {
    const Shot& shot = recipe.shot;
    const auto& c = shot.crystal.unit_cell;
    const V edge =
        V(c[0], c[1], c[2]) + moved("cell_a", "cell_b", "cell_c", "cell_abc") + V(1, 1, 0) * moved("cell_ab");
    const V angle = (V(c[3], c[4], c[5]) + moved("cell_alpha", "cell_beta", "cell_gamma", "cell_angles")) * radian;
    const V cosine{std::cos(angle.x), std::cos(angle.y), std::cos(angle.z)};
    const Long y = (cosine.x - cosine.y * cosine.z) / std::sin(angle.z);
    const M edges{V(1, 0, 0) * edge.x, V(cosine.z, std::sin(angle.z), 0) * edge.y,
                  V(cosine.y, y, std::sqrt(1 - cosine.y * cosine.y - y * y)) * edge.z};
    cell_ = edges.t() * M::of(shot.crystal.basis_change).t();
    const V n = V(shot.crystal.ncells) + moved("ncells_a", "ncells_b", "ncells_c", "ncells");
    const V off = V(shot.crystal.ncells_def) + moved("ncells_d", "ncells_e", "ncells_f");
    size_ = {{n.x, off.x, off.z}, {off.x, n.y, off.y}, {off.z, off.y, n.z}};
    star_ = cell_.inverse_t().times(std::cbrt(cell_.det() * size_.det()));
    add_orientations();
    for (const Panel& panel : shot.detector.panels) add_panel(panel);
  }

  struct Frame {
    V origin, fast, slow, normal;
  };

  Long moved(std::string_view name) const { return name == name_ ? by_ : 0; }
  V moved(std::string_view x, std::string_view y, std::string_view z, std::string_view all = "-") const {
    return {moved(x) + moved(all), moved(y) + moved(all), moved(z) + moved(all)};
  }

  V point(const Shoebox& pixel, Long fast, Long slow, Long depth) const {
    const Frame& frame = panels[pixel.panel];
    const Long size = recipe.shot.detector.pixel_size_mm;
    return frame.origin + frame.fast * (size * (pixel.fast + fast)) + frame.slow * (size * (pixel.slow + slow)) +
           frame.normal * depth;
  }

  Long wavelength(const Source& source) const {
    const Beam& beam = recipe.shot.beam;
    return beam.wavelength_offset + moved("wavelength_offset") +
           (beam.wavelength_scale + moved("wavelength_scale")) * source.wavelength;
  }

  V scattering(const V& r, const Source& source) const {
    return (r.unit() - V(source.direction.value_or(recipe.shot.beam.direction)).unit()) * (1 / wavelength(source));
  }

  /// P Ω
  Long acceptance(const Shoebox& pixel, const V& r) const {
    const Beam& beam = recipe.shot.beam;
    const Detector& detector = recipe.shot.detector;
    const V centre = point(pixel, 0.5, 0.5, 0);
    const V i = V(beam.direction).unit();
    const V b = V(beam.polarization_axis).cross(i).unit();
    const auto squared = [d = centre.unit()](const V& axis) { return d.dot(axis) * d.dot(axis); };
    const Long p =
        beam.polarization ? (1 + squared(i) - beam.polarization_fraction * (squared(i.cross(b)) - squared(b))) / 2 : 1;
    if (detector.solid_angle == SolidAngle::inverse_square) return p * 1e6L / r.square();
    const Long square = (detector.solid_angle == SolidAngle::pixel ? centre : r).square();
    const Frame& frame = panels[pixel.panel];
    return p * detector.pixel_size_mm * detector.pixel_size_mm * frame.origin.dot(frame.normal) /
           (square * std::sqrt(square));
  }

  Long absorbed(const Shoebox& pixel, const V& r, int layer) const {
    const Detector& detector = recipe.shot.detector;
    if (detector.sensor_thickness_mm == 0) return 1;
    const Long a = Long{detector.sensor_thickness_mm} / detector.sensor_layers /
                   (detector.attenuation_length_mm * r.unit().dot(panels[pixel.panel].normal));
    return std::exp(-layer * a) - std::exp(-(layer + 1) * a);
  }

  Long lattice(const V& delta) const {
    const Crystal& crystal = recipe.shot.crystal;
    if (recipe.shot.diffuse && !recipe.shot.diffuse->bragg) return 0;
    if (crystal.shape == Shape::square) {
      const auto fringe = [](Long n, Long x) { return x == 0 ? n : std::sin(pi_long * n * x) / std::sin(pi_long * x); };
      const Long product = fringe(size_.a.x, delta.x) * fringe(size_.b.y, delta.y) * fringe(size_.c.z, delta.z);
      return product * product;
    }
    const Long x = crystal.sharpness * (crystal.shape == Shape::gauss ? 2 / 0.63L * (size_ * delta).square()
                                                                      : 3.8L * (star_ * delta).square());
    return x > 200 ? 0 : (crystal.ncells_prefactor ? size_.det() * size_.det() : 1) * std::exp(-x);
  }

  Long square(Long value, Long phase, const V& h, const V& q, const Source& source, bool is_nominal) const {
    if (recipe.values.are_intensities) return value + (is_nominal ? moved("intensity") : 0);
    std::complex<Long> total = value;
    if (!recipe.values.heavy_atoms.empty()) total = std::polar(value, phase * radian);
    for (const HeavyAtom& atom : recipe.values.heavy_atoms) {
      const auto of = [](const auto& pair) { return std::complex<Long>(pair.value_or(0)); };
      const std::complex<Long> f = of(source.anomalous) + of(source.anomalous_directions[0]) * moved("anomalous_1") +
                                   of(source.anomalous_directions[1]) * moved("anomalous_2");
      total += f * std::polar(atom.occupancy * std::exp(-atom.b_factor * q.square() / 4),
                              2 * pi_long * h.dot(atom.position));
    }
    const Long amplitude = std::abs(total) + (is_nominal ? moved("amplitude") : 0);
    return amplitude * amplitude;
  }

  template <class F>
  Long diffuse(const Diffuse& given, const V& h, const V& delta, const F& square_at) const {
    const V gamma = V(given.gamma) + moved("diffuse_gamma_1", "diffuse_gamma_2", "diffuse_gamma_3");
    const V sigma = V(given.sigma) + moved("diffuse_sigma_1", "diffuse_sigma_2", "diffuse_sigma_3");
    const M axes = M::of(given.principal_axes) * cell_.inverse_t();
    const std::vector<Mat3>& group = given.operations.empty() ? recipe.rows.operations : given.operations;
    const int width = 2 * given.stencil + 1;
    Long sum = 0;
    for (const Mat3& operation : group) {
      const M l = M::of(operation);
      const M y = given.gamma_in_cells ? l : axes * l;
      const Long x = 4 * pi_long * pi_long * (axes * (l * h)).each(sigma).square();
      const Long height = x * std::exp(-x);
      for (int i = 0; i < width * width * width; ++i) {
        const Miller tau{i / width / width - given.stencil, i / width % width - given.stencil,
                         i % width - given.stencil};
        const Long below = 1 + 4 * pi_long * pi_long * (y * (delta - V(tau[0], tau[1], tau[2]))).each(gamma).square();
        sum += height * square_at(tau) / (below * below);
      }
    }
    return given.scale * 8 * pi_long * gamma.x * gamma.y * gamma.z * (given.gamma_in_cells ? cell_.det() : 1) * sum /
           group.size();
  }

  const Recipe& recipe;
  std::vector<M> to_index;
  std::vector<Frame> panels;

 private:
  void add_orientations() {
    const Shot& shot = recipe.shot;
    const V misset = V(shot.crystal.misset_deg) + moved("misset_x", "misset_y", "misset_z");
    const M set = turn({1, 0, 0}, misset.x) * turn({0, 1, 0}, misset.y) * turn({0, 0, 1}, misset.z) *
                  M::of(shot.crystal.orientation) * cell_;
    const Rotation spin = shot.rotation.value_or(Rotation{.steps = 1});
    const Mosaic mosaic = shot.mosaic.value_or(Mosaic{{1, 1, 1}, {{{1, 0, 0}, 0}}});
    const V spread = V(mosaic.spread_deg) + moved("mosaic_x", "mosaic_y", "mosaic_z", "mosaic");
    for (int k = 0; k < spin.steps; ++k) {
      for (const MosaicBlock& block : mosaic.blocks) {
        const V u = V(block.axis).unit();
        const Long eta = 1 / std::sqrt(V(u.x / spread.x, u.y / spread.y, u.z / spread.z).square());
        const M spindle = turn(V(spin.axis).unit(), spin.start_deg + (k + 0.5L) * spin.range_deg / spin.steps);
        to_index.push_back((spindle * turn(u, block.deviate * eta) * set).t());
      }
    }
  }

  void add_panel(const Panel& panel) {
    const V fast = V(panel.fast_axis).unit();
    const V slow = V(panel.slow_axis).unit();
    const V normal = fast.cross(slow).unit() * (fast.cross(slow).dot(panel.origin_mm) > 0 ? 1 : -1);
    const V angle = V(panel.rotation_deg) + moved("panel_rot_normal", "panel_rot_fast", "panel_rot_slow");
    const M r = turn(normal, angle.x) * turn(fast, angle.y) * turn(slow, angle.z);
    const V pivot = panel.pivot_mm.value_or(panel.origin_mm);
    const V shift = V(panel.shift_mm) + moved("panel_x", "panel_y", "panel_z");
    panels.push_back({pivot + r * (V(panel.origin_mm) - pivot) + shift, r * fast, r * slow, r * normal});
  }

  std::string_view name_;
  Long by_;
  M cell_, size_, star_;
};

struct PixelSums {
  Long image = 0, wavelength = 0, acceptance = 0;
  V index;
  std::map<std::size_t, Long> by_scale_factor;
};

class Summation {
 public:
  explicit Summation(const Recipe& recipe) : recipe_(recipe), base_(recipe, "", 0) {
    for (std::size_t row = 0; row < recipe.rows.indices.size(); ++row) {
      const Miller& listed = recipe.rows.indices[row];
      for (const Mat3& operation : recipe.rows.operations) {
        const V image = M::of(operation) * V(listed[0], listed[1], listed[2]);
        rows_[whole(image)] = row;
        if (recipe.rows.friedel) rows_[whole(image * -1)] = row;
      }
    }
    for (const Source& source : recipe.shot.beam.sources) weights_ += source.weight;
  }

  const Model& base() const { return base_; }

  /// Each step's h and its side of the resolution limit come from the unmoved shot.
  PixelSums sum(const Model& model, const Shoebox& pixel) const {
    const Shot& shot = recipe_.shot;
    const int n = shot.detector.oversample;
    const Long k = 7.94079248018965e-30L * 1e12L * shot.beam.fluence_per_um2 * shot.crystal.scale /
                   (n * n * model.to_index.size());
    PixelSums sums;
    for (int ray = 0; ray < n * n * shot.detector.sensor_layers; ++ray) {
      const int layer = ray / (n * n);
      const int line = ray / n % n;
      const auto point_in = [&](const Model& m) {
        return m.point(pixel, (ray % n + 0.5L) / n, (line + 0.5L) / n,
                       Long{shot.detector.sensor_thickness_mm} * layer / shot.detector.sensor_layers);
      };
      const V r = point_in(model);
      if (layer == 0) sums.acceptance += model.acceptance(pixel, r) / (n * n);
      const Long factor = k * model.acceptance(pixel, r) * model.absorbed(pixel, r, layer) / weights_;
      for (const Source& source : shot.beam.sources) {
        const V q_base = base_.scattering(point_in(base_), source);
        if (std::sqrt(q_base.square()) * shot.crystal.d_min.value_or(0) > 1) continue;
        for (std::size_t o = 0; o < model.to_index.size(); ++o) {
          add_step(sums, model, pixel, source, o, whole(base_.to_index[o] * q_base), model.scattering(r, source),
                   factor * source.weight);
        }
      }
    }
    return sums;
  }

 private:
  static Miller whole(const V& v) {
    const auto nearest = [](Long x) { return static_cast<int>(std::ceil(x - 0.5L)); };
    return {nearest(v.x), nearest(v.y), nearest(v.z)};
  }

  Long value_at(const Miller& index) const {
    const auto row = rows_.find(index);
    if (row != rows_.end()) return recipe_.values.values[row->second];
    return index == Miller{} ? 0 : recipe_.values.default_value;
  }

  void add_step(PixelSums& sums, const Model& model, const Shoebox& pixel, const Source& source,
                std::size_t orientation, const Miller& index, const V& q, Long factor) const {
    const V position = model.to_index[orientation] * q;
    const V h(index[0], index[1], index[2]);
    const auto row = rows_.find(index);
    const bool is_listed = row != rows_.end();
    const Long phase = is_listed && !recipe_.values.phases_deg.empty() ? recipe_.values.phases_deg[row->second] : 0;
    const Long square =
        model.square(value_at(index), phase, h, q, source, pixel.nominal_index.value_or(index) == index);
    Long term = square * model.lattice(position - h);
    if (recipe_.shot.diffuse) {
      term += model.diffuse(*recipe_.shot.diffuse, h, position - h, [&](const Miller& tau) {
        const Long amplitude = value_at({index[0] + tau[0], index[1] + tau[1], index[2] + tau[2]});
        return tau == Miller{} ? square : amplitude * amplitude;
      });
    }
    term *= factor;
    if (is_listed) {
      const std::size_t key = source.channel * recipe_.rows.indices.size() + row->second;
      if (&model == &base_) sums.by_scale_factor[key] += term;
      if (!recipe_.scale_factors.empty()) term *= recipe_.scale_factors[key];
    }
    sums.image += term;
    sums.wavelength += term * model.wavelength(source);
    sums.index = sums.index + position * term;
  }

  const Recipe& recipe_;
  Model base_;
  std::map<Miller, std::size_t> rows_;
  Long weights_ = 0;
};

/// Small against the input's effect on a peak, and large against rounding.
Long step_for(std::string_view name) {
  if (name == "amplitude" || name == "intensity" || name.starts_with("anomalous")) return 1;  // W is a polynomial.
  if (name.starts_with("wavelength")) return 2e-5L;
  if (name.starts_with("panel")) return 2e-4L;
  return name.starts_with("ncells") ? 4e-3L : 7e-4L;
}

}  // namespace

Floors reference_floors(const Datasets& expected) {
  double image = 0;
  for (const double value : expected.contains("image") ? expected.at("image") : std::vector<double>()) {
    image = std::max(image, std::abs(value));
  }
  Floors floors;
  for (const auto& [name, values] : expected) {
    const auto step = static_cast<double>(step_for(name.substr(name.rfind('/') + 1)));
    const double rounding = 2e-16 * image;  // Extended precision, through an exponent that cancels.
    const double dark = 1e-25;  // exp(−70) of a peak of 1000 photons, times what two derivatives make of it.
    floors[name] = dark + (name.starts_with("derivative")  ? rounding / step
                           : name.starts_with("curvature") ? rounding / (step * step)
                                                           : 0);
  }
  return floors;
}

Datasets reference(const Recipe& recipe) {
  const Request& request = recipe.request;
  const Summation summation(recipe);
  const std::vector<Shoebox> pixels = recipe.pixels();
  const std::size_t keys = recipe.shot.beam.channels() * recipe.rows.indices.size();
  Datasets out;
  std::vector<Long> images;
  std::vector<Long> slopes(pixels.size());
  const auto add = [&](const std::string& name, std::size_t size, std::size_t at, Long value) {
    out[name].resize(size);
    out[name][at] += static_cast<double>(value);
  };
  if (request.scale_gradient) out["likelihood/scale_gradient"].resize(keys);
  if (request.scale_hessian) out["likelihood/scale_hessian"].resize(keys);

  for (std::size_t i = 0; i < pixels.size(); ++i) {
    const PixelSums sums = summation.sum(summation.base(), pixels[i]);
    images.push_back(sums.image);
    if (request.image) add("image", pixels.size(), i, sums.image);
    if (request.solid_angle_polarization) add("solid_angle_polarization", pixels.size(), i, sums.acceptance);
    if (request.means) {
      const Long share = sums.image < request.mean_floor_photons ? 0 : 1 / sums.image;
      add("mean/wavelength", pixels.size(), i, sums.wavelength * share);
      add("mean/h", pixels.size(), i, sums.index.x * share);
      add("mean/k", pixels.size(), i, sums.index.y * share);
      add("mean/l", pixels.size(), i, sums.index.z * share);
    }
    if (recipe.observations.empty() || !recipe.observations[i].trusted) continue;
    const Observation& seen = recipe.observations[i];
    const Long u = seen.observed - sums.image - seen.background;
    const Long nu = sums.image + seen.background + recipe.readout_sigma * recipe.readout_sigma;
    add("likelihood/target", 1, 0, (std::log(2 * pi_long * nu) + u * u / nu) / 2 / seen.multiplicity);
    slopes[i] = (1 - 2 * u - u * u / nu) / (2 * nu) / seen.multiplicity;
    const Long bend = ((1 + u / nu) * (1 + u / nu) / nu - 1 / (2 * nu * nu)) / seen.multiplicity;
    for (const auto& [key, j] : sums.by_scale_factor) {
      if (request.scale_gradient) add("likelihood/scale_gradient", keys, key, slopes[i] * j);
      if (request.scale_hessian) add("likelihood/scale_hessian", keys, key, bend * j * j);
    }
  }

  for (const Parameter parameter : request.parameters) {
    const std::string name(name_of(parameter));
    const Long h = step_for(name);
    std::vector<Model> moved;
    for (const int steps : {1, -1, 2, -2, 3, -3}) moved.emplace_back(recipe, name, steps * h);
    for (std::size_t i = 0; i < pixels.size(); ++i) {
      std::array<Long, 6> f{};
      for (int j = 0; j < 6; ++j) f[j] = summation.sum(moved[j], pixels[i]).image - images[i];
      const Long first = (45 * (f[0] - f[1]) - 9 * (f[2] - f[3]) + (f[4] - f[5])) / (60 * h);
      const Long bend = (270 * (f[0] + f[1]) - 27 * (f[2] + f[3]) + 2 * (f[4] + f[5])) / (180 * h * h);
      const Long second = name == "intensity" ? 0 : bend;
      if (request.derivative_images) add("derivative/" + name, pixels.size(), i, first);
      if (request.curvatures && has_curvature(parameter)) add("curvature/" + name, pixels.size(), i, second);
      if (recipe.observations.empty()) continue;
      const bool by_panel = name.starts_with("panel");
      add("likelihood/derivative/" + name, by_panel ? recipe.shot.detector.panels.size() : 1,
          by_panel ? pixels[i].panel : 0, slopes[i] * first);
    }
  }
  return out;
}

}  // namespace ewald::diffraction
