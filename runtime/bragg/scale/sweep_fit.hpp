// Least squares for the scale model of sweeps, on a sample of the terms.
#pragma once

#include <Eigen/Dense>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "codelets/bragg/scale/sweep_scales.hpp"
#include "runtime/bragg/scale/sorted_terms.hpp"

namespace ewald::bragg {

/// Gauss-Newton steps with every merged intensity eliminated. The normal matrix couples all sweeps that share a
/// reflection, so it is never formed: conjugate gradients need only its products, which take linear time, and each
/// segment's own block is the preconditioner.
class SweepFit {
 public:
  /// Where a sampled term lies.
  struct Place {
    std::uint32_t segment;
    float phi;
    Vec3 q;
  };

  /// `segments` must outlast it. `log_scales` has each one's first ln G.
  SweepFit(Engine& engine, std::span<SweepSegment> segments, std::span<const double> log_scales);

  /// As the codelet takes them.
  std::vector<float> parameters() const;

  /// Call it for each term of the sample, in order, before the first step.
  void add_term(const Place& place);
  /// Also renews the restraints' widths and each segment's `scale_variance`. Returns the r.m.s. change of ln K, in
  /// sigmas of the observations.
  double step(const TermSample& sample, const Weighting& weighting);

 private:
  enum Restraint { scale_level, scale_steps, b_level, b_steps, surface, restraint_kinds };
  using Harmonics = Eigen::Matrix<float, surface_terms, 1>;

  /// The derivatives of a term's ln K.
  struct Row {
    std::uint32_t segment;
    std::array<std::uint32_t, 4> knots;  // Two of ln G and two of B.
    std::array<float, 4> rates;
    std::int32_t harmonics;  // Among those of its segment, or -1.
    float weight = 0;        // Of ln K; 0 leaves it out.
  };
  struct Block {
    double first_log_scale;
    Eigen::MatrixXd restraints;  // Square. Its rows are the mean and the steps of ln G, those of B, and the surface.
    std::vector<std::uint32_t> rows;
    std::vector<Harmonics> harmonics;
    Eigen::MatrixXd prior;
    Eigen::LLT<Eigen::MatrixXd> preconditioner;
    double information = 0;  // The sum of its rows' weights.
  };
  /// What some rows of one segment add to its block.
  struct Share {
    std::size_t segment;
    std::span<const std::uint32_t> rows;
    Eigen::MatrixXd matrix{};
    double information = 0;
  };

  Restraint kind_of(std::size_t segment, int row) const;
  Eigen::VectorXd restraint_misses(std::size_t segment) const;
  double dot_row(const Row& row, const Eigen::VectorXd& values, std::span<const Harmonics> surfaces) const;
  void add_row(const Row& row, double factor, Eigen::VectorXd& sums, std::span<Harmonics> surfaces) const;
  void add_surfaces(std::span<const Harmonics> surfaces, Eigen::VectorXd& sums) const;
  Eigen::VectorXd weigh(const TermSample& sample, const Weighting& weighting);
  void sum_up(const TermSample& sample, Share& share) const;
  void build_blocks(const TermSample& sample, Eigen::VectorXd& gradient);
  Eigen::VectorXd product_of_rows(const TermSample& sample, Range reflections, const Eigen::VectorXd& direction,
                                  std::span<const Harmonics> surfaces) const;
  Eigen::VectorXd product(const TermSample& sample, const Eigen::VectorXd& direction) const;
  Eigen::VectorXd solve(const TermSample& sample, Eigen::VectorXd gradient) const;
  void learn_restraints();
  void centre();

  Engine& engine_;
  std::span<SweepSegment> segments_;
  std::vector<Block> blocks_;
  std::vector<Row> rows_;
  Eigen::VectorXd values_;  // The surfaces' coefficients are those of normalised harmonics, each over its degree.
  std::array<double, restraint_kinds> sigmas_;
};

}  // namespace ewald::bragg
