#include "runtime/bragg/scale/sweep_fit.hpp"

#include <algorithm>
#include <cmath>

#include "runtime/bragg/scale/scale_model.hpp"
#include "runtime/engine/host_loop.hpp"

namespace ewald::bragg {
namespace {

/// Of ln G about its first value and from one degree to the next, of B likewise in Å², and of the surface.
constexpr std::array first_sigmas{1.0, 0.02, 5.0, 0.2, 0.02};

/// What gives each harmonic the r.m.s. 1/l on the sphere, so that one restraint holds finer features tighter.
const Eigen::Matrix<float, surface_terms, 1>& harmonic_factors() {
  static const auto factors = [] {
    Eigen::Matrix<float, surface_terms, 1> all;
    for_each_harmonic(0, 0, 1, [&](int index, int l, int m, float /*value*/) {
      const double double_factorial = std::tgamma(2 * m + 1) / std::ldexp(std::tgamma(m + 1), m);
      const double squared = (m > 0 ? 2 : 1) * (2 * l + 1) * std::tgamma(l - m + 1) / std::tgamma(l + m + 1);
      all[index] = static_cast<float>(std::sqrt(squared) * double_factorial / l);
    });
    return all;
  }();
  return factors;
}

/// The first row is the knots' mean, and the others their steps as those of a random walk.
void restrain_curve(Eigen::Ref<Eigen::MatrixXd> block, double range) {
  const Eigen::Index knots = block.rows();
  const double per_step = 1 / std::sqrt(std::max(range / static_cast<double>(knots - 1), 1.0));
  block.row(0).setConstant(1 / static_cast<double>(knots));
  for (Eigen::Index k = 1; k < knots; ++k) {
    block(k, k) = per_step;
    block(k, k - 1) = -per_step;
  }
}

struct BuildBlocks {
  static constexpr char name[] = "bragg.build_scale_blocks";
  static constexpr double seconds = 2e-3;
};

struct MultiplyRows {
  static constexpr char name[] = "bragg.multiply_scale_rows";
  static constexpr double seconds = 3e-4;
};

template <class Vector>
auto part_of(Vector& values, const SweepSegment& segment) {
  return values.segment(segment.first_parameter, segment.size());
}

}  // namespace

SweepFit::SweepFit(Engine& engine, std::span<SweepSegment> segments, std::span<const double> log_scales)
    : engine_(engine),
      segments_(segments),
      values_(Eigen::VectorXd::Zero(segments.back().first_parameter + segments.back().size())),
      sigmas_(first_sigmas) {
  blocks_.reserve(segments.size());
  for (std::size_t i = 0; i < segments.size(); ++i) {
    const SweepSegment& own = segments[i];
    Eigen::MatrixXd restraints = Eigen::MatrixXd::Identity(own.size(), own.size());
    restrain_curve(restraints.topLeftCorner(own.scale_knots, own.scale_knots), own.range);
    restrain_curve(restraints.block(own.scale_knots, own.scale_knots, own.b_knots, own.b_knots), own.range);
    blocks_.push_back({log_scales[i], std::move(restraints)});
    part_of(values_, own).head(own.scale_knots).setConstant(log_scales[i]);
  }
}

std::vector<float> SweepFit::parameters() const {
  Eigen::VectorXf all = values_.cast<float>();
  for (const SweepSegment& own : segments_) {
    if (own.has_surface) part_of(all, own).tail<surface_terms>().array() *= harmonic_factors().array();
  }
  return {all.begin(), all.end()};
}

void SweepFit::add_term(const Place& place) {
  const SweepSegment& segment = segments_[place.segment];
  const Between scale = segment.between(place.phi, segment.scale_knots),
                b = segment.between(place.phi, segment.b_knots);
  const std::uint32_t scales = segment.first_parameter, b_factors = scales + segment.scale_knots;
  const double falloff = -dot(place.q, place.q) / 2;
  std::vector<Harmonics>& harmonics = blocks_[place.segment].harmonics;
  blocks_[place.segment].rows.push_back(static_cast<std::uint32_t>(rows_.size()));
  rows_.push_back({place.segment,
                   {scales + scale.below, scales + scale.above, b_factors + b.below, b_factors + b.above},
                   {static_cast<float>(1 - scale.share), static_cast<float>(scale.share),
                    static_cast<float>((1 - b.share) * falloff), static_cast<float>(b.share * falloff)},
                   segment.has_surface ? static_cast<std::int32_t>(harmonics.size()) : -1});
  if (!segment.has_surface) return;
  const Vec3 ray = segment.direction(place.phi, place.q);
  Harmonics& own = harmonics.emplace_back();
  for_each_harmonic(static_cast<float>(ray.x), static_cast<float>(ray.y), static_cast<float>(ray.z),
                    [&](int index, int /*l*/, int /*m*/, float value) { own[index] = value; });
  own.array() *= harmonic_factors().array();
}

SweepFit::Restraint SweepFit::kind_of(std::size_t segment, int row) const {
  const SweepSegment& own = segments_[segment];
  if (row < own.scale_knots) return row == 0 ? scale_level : scale_steps;
  if (row < own.scale_knots + own.b_knots) return row == own.scale_knots ? b_level : b_steps;
  return surface;
}

Eigen::VectorXd SweepFit::restraint_misses(std::size_t segment) const {
  Eigen::VectorXd misses = blocks_[segment].restraints * part_of(values_, segments_[segment]);
  misses[0] -= blocks_[segment].first_log_scale;
  return misses;
}

// The surfaces' parts of a vector are kept apart in single precision, which halves the time of a product.

double SweepFit::dot_row(const Row& row, const Eigen::VectorXd& values, std::span<const Harmonics> surfaces) const {
  double sum = row.harmonics < 0 ? 0 : blocks_[row.segment].harmonics[row.harmonics].dot(surfaces[row.segment]);
  for (int k = 0; k < 4; ++k) sum += row.rates[k] * values[row.knots[k]];
  return sum;
}

void SweepFit::add_row(const Row& row, double factor, Eigen::VectorXd& sums, std::span<Harmonics> surfaces) const {
  for (int k = 0; k < 4; ++k) sums[row.knots[k]] += factor * row.rates[k];
  if (row.harmonics >= 0)
    surfaces[row.segment] += static_cast<float>(factor) * blocks_[row.segment].harmonics[row.harmonics];
}

void SweepFit::add_surfaces(std::span<const Harmonics> surfaces, Eigen::VectorXd& sums) const {
  for (std::size_t i = 0; i < surfaces.size(); ++i) {
    if (segments_[i].has_surface) part_of(sums, segments_[i]).tail<surface_terms>() += surfaces[i].cast<double>();
  }
}

/// Sets the rows' weights, and returns the data's part of the right-hand side.
Eigen::VectorXd SweepFit::weigh(const TermSample& sample, const Weighting& weighting) {
  // Cauchy's weights, since one of only two observations may be an outlier that no rule can reject.
  constexpr double half_weight_sigmas = 3;
  Eigen::VectorXd gradient = Eigen::VectorXd::Zero(values_.size());
  std::vector<Harmonics> surfaces(segments_.size(), Harmonics::Zero());
  for (std::size_t reflection = 0; reflection < sample.reflections(); ++reflection) {
    const std::span<const Term> terms = sample.of(reflection);
    const std::span<Row> rows(&rows_[sample.starts[reflection]], terms.size());
    const double relative = weighting.relative_variance(sample.inv_d2[reflection]);
    double weights = 0, weighted = 0;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      const Term& term = terms[i];
      rows[i].weight = 0;
      if (!term.is_merged() || std::isnan(term.others)) continue;
      const double weight = weighting.weight(term, term.intensity(), relative);
      const double chi2 = std::pow(term.value - term.others, 2) * weight * (1 - term.share);
      rows[i].weight = static_cast<float>(weight / (1 + chi2 / (half_weight_sigmas * half_weight_sigmas)));
      weights += rows[i].weight;
      weighted += rows[i].weight * term.value;
    }
    const double mean = weighted / weights;
    for (std::size_t i = 0; i < terms.size(); ++i) {
      if (rows[i].weight == 0) continue;
      add_row(rows[i], rows[i].weight * mean * (terms[i].value - mean), gradient, surfaces);
      rows[i].weight *= static_cast<float>(mean * mean);
    }
  }
  add_surfaces(surfaces, gradient);
  return gradient;
}

void SweepFit::sum_up(const TermSample& sample, Share& share) const {
  const SweepSegment& segment = segments_[share.segment];
  const std::vector<Harmonics>& harmonics = blocks_[share.segment].harmonics;
  Eigen::MatrixXd& matrix = share.matrix;
  matrix.setZero(segment.size(), segment.size());
  Eigen::Matrix<float, surface_terms, Eigen::Dynamic> weighted(surface_terms, std::ssize(share.rows));
  Eigen::Index columns = 0;
  for (const std::uint32_t i : share.rows) {
    const Row& row = rows_[i];
    if (row.weight == 0) continue;
    const double weight = row.weight * (1 - sample.terms[i].share);
    const auto place = [&](int k) { return row.knots[k] - segment.first_parameter; };
    share.information += weight;
    for (int j = 0; j < 4; ++j) {
      for (int k = j; k < 4; ++k) matrix(place(k), place(j)) += weight * row.rates[j] * row.rates[k];
      if (row.harmonics < 0) continue;
      matrix.col(place(j)).tail<surface_terms>() += weight * row.rates[j] * harmonics[row.harmonics].cast<double>();
    }
    if (row.harmonics >= 0) weighted.col(columns++) = static_cast<float>(std::sqrt(weight)) * harmonics[row.harmonics];
  }
  if (columns == 0) return;
  Eigen::MatrixXf products = Eigen::MatrixXf::Zero(surface_terms, surface_terms);
  products.selfadjointView<Eigen::Lower>().rankUpdate(weighted.leftCols(columns));
  products.diagonal() *= 1.0001F;  // Rounding must not make it indefinite.
  matrix.bottomRightCorner(surface_terms, surface_terms) = products.cast<double>();
}

/// Also adds the restraints' part of the right-hand side.
void SweepFit::build_blocks(const TermSample& sample, Eigen::VectorXd& gradient) {
  constexpr std::size_t rows_in_task = 4096;
  std::vector<Share> shares;
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const std::span rows(blocks_[i].rows);
    for (std::size_t first = 0; first < rows.size(); first += rows_in_task)
      shares.push_back({i, rows.subspan(first, std::min(rows_in_task, rows.size() - first))});
  }
  const std::size_t tasks = std::min(shares.size(), rows_.size() / rows_in_task + 1);
  for_each_on_host<BuildBlocks>(engine_, tasks, [&](std::size_t task) {
    for (std::size_t i = task; i < shares.size(); i += tasks) sum_up(sample, shares[i]);
  });
  auto share = shares.begin();
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    Block& block = blocks_[i];
    Eigen::MatrixXd matrix = Eigen::MatrixXd::Zero(segments_[i].size(), segments_[i].size());
    for (block.information = 0; share != shares.end() && share->segment == i; ++share) {
      matrix += share->matrix;
      block.information += share->information;
    }
    Eigen::VectorXd weights(segments_[i].size());
    for (int row = 0; row < weights.size(); ++row) weights[row] = std::pow(sigmas_[kind_of(i, row)], -2);
    block.prior = block.restraints.transpose() * weights.asDiagonal() * block.restraints;
    block.preconditioner.compute(matrix + block.prior);
    part_of(gradient, segments_[i]) -= block.restraints.transpose() * weights.cwiseProduct(restraint_misses(i));
  }
}

Eigen::VectorXd SweepFit::product_of_rows(const TermSample& sample, Range reflections, const Eigen::VectorXd& direction,
                                          std::span<const Harmonics> surfaces) const {
  Eigen::VectorXd result = Eigen::VectorXd::Zero(direction.size());
  std::vector<Harmonics> sums(surfaces.size(), Harmonics::Zero());
  std::vector<double> changes;
  for (std::size_t reflection = reflections.first; reflection < reflections.end(); ++reflection) {
    const std::span<const Row> rows(&rows_[sample.starts[reflection]], sample.of(reflection).size());
    changes.resize(rows.size());
    double weights = 0, weighted = 0;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].weight == 0) continue;
      changes[i] = dot_row(rows[i], direction, surfaces);
      weights += rows[i].weight;
      weighted += rows[i].weight * changes[i];
    }
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].weight != 0) add_row(rows[i], rows[i].weight * (changes[i] - weighted / weights), result, sums);
    }
  }
  add_surfaces(sums, result);
  return result;
}

Eigen::VectorXd SweepFit::product(const TermSample& sample, const Eigen::VectorXd& direction) const {
  constexpr std::size_t min_rows_in_task = 8192, max_tasks = 16;
  Eigen::VectorXd result(direction.size());
  std::vector<Harmonics> surfaces(std::ranges::any_of(segments_, &SweepSegment::has_surface) ? segments_.size() : 0);
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const auto own = part_of(direction, segments_[i]);
    part_of(result, segments_[i]).noalias() = blocks_[i].prior * own;
    if (segments_[i].has_surface) surfaces[i] = own.tail<surface_terms>().cast<float>();
  }
  std::vector<Eigen::VectorXd> parts(std::clamp<std::size_t>(rows_.size() / min_rows_in_task, 1, max_tasks));
  for_each_on_host<MultiplyRows>(engine_, parts.size(), [&](std::size_t task) {
    const std::size_t first = sample.reflections() * task / parts.size();
    const std::size_t end = sample.reflections() * (task + 1) / parts.size();
    parts[task] = product_of_rows(sample, {first, end - first}, direction, surfaces);
  });
  for (const Eigen::VectorXd& part : parts) result += part;
  return result;
}

Eigen::VectorXd SweepFit::solve(const TermSample& sample, Eigen::VectorXd gradient) const {
  constexpr int max_iterations = 40;
  constexpr double tolerance = 0.02;  // The next cycle takes up what is left.
  Eigen::VectorXd step = Eigen::VectorXd::Zero(gradient.size()), direction = step, preconditioned = step;
  double first_size = 0, size = 0;
  for (int iteration = 0; iteration < max_iterations; ++iteration) {
    for (std::size_t i = 0; i < segments_.size(); ++i)
      part_of(preconditioned, segments_[i]) = blocks_[i].preconditioner.solve(part_of(gradient, segments_[i]));
    const double before = std::exchange(size, gradient.dot(preconditioned));
    if (iteration == 0) first_size = size;
    if (!(size > tolerance * tolerance * first_size)) break;
    direction = preconditioned + (iteration > 0 ? size / before : 0) * direction;
    const Eigen::VectorXd change = product(sample, direction);
    const double curvature = direction.dot(change);
    if (!(curvature > 0)) break;
    step += size / curvature * direction;
    gradient -= size / curvature * change;
  }
  return step;
}

void SweepFit::learn_restraints() {
  constexpr double guess_weight = 0.02;
  std::array<double, restraint_kinds> squares{}, freedom{};
  for (std::size_t i = 0; i < segments_.size(); ++i) {
    const Block& block = blocks_[i];
    const Eigen::VectorXd misses = restraint_misses(i);
    const Eigen::MatrixXd roots = block.preconditioner.matrixL().solve(block.restraints.transpose());
    double own_freedom = 0;
    for (int row = 0; row < misses.size(); ++row) {
      const Restraint kind = kind_of(i, row);
      const double determined = std::max(1 - roots.col(row).squaredNorm() / std::pow(sigmas_[kind], 2), 0.0);
      squares[kind] += misses[row] * misses[row];
      freedom[kind] += determined;
      own_freedom += determined;
    }
    segments_[i].scale_variance = block.information > 0 ? static_cast<float>(own_freedom / block.information) : 0;
  }
  for (const Restraint kind : {scale_steps, b_level, b_steps, surface})
    sigmas_[kind] = evident_sigma(squares[kind], freedom[kind], first_sigmas[kind], guess_weight);
  // Real residuals are not independent, and a surface as free as they seem to ask for soaks up other errors. It then
  // moves all equivalents alike, where no statistic shows it. Strong absorption hardly feels the tighter restraint.
  constexpr double surface_caution = 1.0 / 3;
  sigmas_[surface] *= surface_caution;
}

/// The data leave the overall scale and B factor open, and only the restraints would slowly draw them to their means.
void SweepFit::centre() {
  double scale = 0, b = 0;
  const auto count = static_cast<double>(segments_.size());
  for (const SweepSegment& own : segments_) {
    scale += part_of(values_, own).head(own.scale_knots).mean() / count;
    b += part_of(values_, own).segment(own.scale_knots, own.b_knots).mean() / count;
  }
  for (const SweepSegment& own : segments_) {
    part_of(values_, own).head(own.scale_knots).array() -= scale;
    part_of(values_, own).segment(own.scale_knots, own.b_knots).array() -= b;
  }
}

double SweepFit::step(const TermSample& sample, const Weighting& weighting) {
  Eigen::VectorXd gradient = weigh(sample, weighting);
  build_blocks(sample, gradient);
  const Eigen::VectorXd change = solve(sample, gradient);
  const double max_falloff = weighting.max_inv_d2 / 2;
  for (const SweepSegment& own : segments_) {
    // A linear step is no guide beyond a factor of e.
    const auto part = part_of(change, own);
    const double largest =
        std::max({1.0, part.head(own.scale_knots).cwiseAbs().maxCoeff(),
                  part.segment(own.scale_knots, own.b_knots).cwiseAbs().maxCoeff() * max_falloff / 2});
    part_of(values_, own) += part / largest;
  }
  centre();
  learn_restraints();
  return std::sqrt(std::max(change.dot(gradient), 0.0) / static_cast<double>(std::max<std::size_t>(rows_.size(), 1)));
}

}  // namespace ewald::bragg
