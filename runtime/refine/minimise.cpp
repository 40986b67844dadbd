#include "runtime/refine/minimise.hpp"

#include <LBFGS.h>

#include <Eigen/Cholesky>
#include <algorithm>
#include <cmath>
#include <exception>

namespace ewald::refine {
namespace {

using Matrix = Eigen::MatrixXd;
using Vector = Eigen::VectorXd;

/// A round ends once its slopes have fallen by this factor, since new weights then matter more than further steps.
constexpr double slope_reduction_of_round = 0.03;
/// A search has converged if a whole round moves it by no more than so many tolerances.
constexpr double settled_tolerances = 3;

Matrix matrix_of(std::span<const Values> columns) {
  Matrix matrix(value::count, std::ssize(columns));
  for (Eigen::Index k = 0; k < matrix.cols(); ++k) std::ranges::copy(columns[k], matrix.col(k).data());
  return matrix;
}

/// Rounding may leave a nearly singular matrix indefinite; its diagonal is then used instead.
Matrix factor_of(const Matrix& matrix) {
  const Eigen::LLT<Matrix> cholesky(matrix);
  if (cholesky.info() == Eigen::Success) return cholesky.matrixL();
  return matrix.diagonal().cwiseAbs().cwiseSqrt().asDiagonal();
}

Vector forward(const Matrix& factor, Vector vector) {
  factor.triangularView<Eigen::Lower>().solveInPlace(vector);
  return vector;
}

Vector backward(const Matrix& factor, Vector vector) {
  factor.transpose().triangularView<Eigen::Upper>().solveInPlace(vector);
  return vector;
}

/// The Cholesky factor of the information. Each shot's block is eliminated first, so its cost grows only with their
/// number.
class Whitening {
 public:
  Whitening(const Information& information, Eigen::Index size)
      : shared_(size - value::count * std::ssize(information.shots)),
        is_diagonal_(std::ssize(information.shared) == shared_) {
    Matrix reduced = Eigen::Map<const Matrix>(information.shared.data(), shared_, is_diagonal_ ? 1 : shared_);
    for (const Information::Shot& shot : information.shots) {
      Block& block = blocks_.emplace_back();
      block.factor = factor_of(matrix_of(shot.own));
      block.keys = shot.keys;
      block.coupling = matrix_of(shot.couplings);
      for (Eigen::Index k = 0; k < block.coupling.cols(); ++k)
        block.coupling.col(k) = forward(block.factor, block.coupling.col(k));
      for (Eigen::Index k = 0; k < block.coupling.cols(); ++k) {
        for (Eigen::Index j = 0; j < block.coupling.cols(); ++j)
          reduced(shot.keys[j], shot.keys[k]) -= block.coupling.col(j).dot(block.coupling.col(k));
      }
    }
    factor_ = is_diagonal_ ? Matrix(reduced.cwiseSqrt()) : factor_of(reduced);
  }

  /// The change of the parameters for a step in the new coordinates.
  Vector change_for(Vector step) const {
    if (is_diagonal_) step.head(shared_).array() /= factor_.col(0).array();
    if (!is_diagonal_) step.head(shared_) = backward(factor_, step.head(shared_));
    Eigen::Index first = shared_;
    for (const Block& block : blocks_) {
      Vector own = step.segment(first, value::count);
      for (Eigen::Index k = 0; k < block.coupling.cols(); ++k) own -= step[block.keys[k]] * block.coupling.col(k);
      step.segment(first, value::count) = backward(block.factor, own);
      first += value::count;
    }
    return step;
  }

  /// The slopes in the new coordinates.
  Vector whitened(Vector slopes) const {
    Eigen::Index first = shared_;
    for (const Block& block : blocks_) {
      const Vector own = forward(block.factor, slopes.segment(first, value::count));
      for (Eigen::Index k = 0; k < block.coupling.cols(); ++k) slopes[block.keys[k]] -= block.coupling.col(k).dot(own);
      slopes.segment(first, value::count) = own;
      first += value::count;
    }
    if (is_diagonal_) slopes.head(shared_).array() /= factor_.col(0).array();
    if (!is_diagonal_) slopes.head(shared_) = forward(factor_, slopes.head(shared_));
    return slopes;
  }

 private:
  struct Block {
    Matrix factor, coupling;
    std::vector<std::size_t> keys;
  };

  Eigen::Index shared_;
  bool is_diagonal_;
  Matrix factor_;
  std::vector<Block> blocks_;
};

struct Evaluation {
  double target;  // Infinite where there is none.
  Vector slopes;
};

Evaluation evaluate(const Objective& objective, Search& search, std::span<const double> point) {
  Vector slopes = Vector::Zero(std::ssize(point));
  ++search.evaluations;
  const double target = objective.target(point, {slopes.data(), point.size()});
  return {std::isfinite(target) && slopes.allFinite() ? target : HUGE_VAL, slopes};
}

/// The model is linear in the square of each width, so the curvature by the width's logarithm has a term of twice the
/// slope. Fisher's information lacks that term, which is the larger one far from the minimum.
Information with_curvature_of_slopes(Information information, const Vector& slopes) {
  Eigen::Index first = slopes.size() - value::count * std::ssize(information.shots);
  for (Information::Shot& shot : information.shots) {
    for (int i = value::domain; i < value::b_factor; ++i) shot.own[i][i] += 2 * std::abs(slopes[first + i]);
    first += value::count;
  }
  return information;
}

/// One run of the solver, which is also its function. It keeps the best point in the search.
class Round {
 public:
  Round(const Objective& objective, const Information& information, const Evaluation& first, Search& search,
        int last_evaluation)
      : objective_(objective),
        search_(search),
        last_evaluation_(last_evaluation),
        origin_(Eigen::Map<const Vector>(search.point.data(), std::ssize(search.point))),
        whitening_(information, origin_.size()),
        tolerance_(0.1 * std::sqrt(std::max<double>(1, origin_.size() / 25.0))),
        first_{first.target, whitening_.whitened(first.slopes)},
        best_(first.target),
        is_flat_(first_.slopes.norm() < tolerance_) {
    double photons = 1;
    for (const Information::Shot& shot : information.shots) photons += shot.photons;
    // The solver's first step has the length 1. This makes that Newton's step, or at most half a peak's width.
    unit_ = std::min(first_.slopes.norm(), 0.5 * std::sqrt(photons));
  }

  /// Unfinished if another round should follow.
  Verdict run() {
    LBFGSpp::LBFGSParam<double> settings;
    settings.m = 20;
    settings.epsilon = settings.epsilon_rel = 0;
    settings.linesearch = LBFGSpp::LBFGS_LINESEARCH_BACKTRACKING_WOLFE;
    Vector step = Vector::Zero(origin_.size());
    double target = 0;
    try {
      LBFGSpp::LBFGSSolver<double>(settings).minimize(*this, step, target);
    } catch (const Ended&) {
      if (error_) std::rethrow_exception(error_);
      const bool is_settled = 2 * (first_.target - best_) < std::pow(settled_tolerances * tolerance_, 2);
      return is_flat_ && is_settled ? Verdict::converged : Verdict::unfinished;
    } catch (const std::logic_error&) {    // These two are how its line search gives up.
    } catch (const std::runtime_error&) {  // NOLINT(bugprone-empty-catch)
    }
    return best_ < first_.target - tolerance_ * tolerance_ ? Verdict::unfinished : Verdict::stuck;
  }

  double operator()(const Vector& step, Vector& slopes) {
    if (is_flat_ || search_.evaluations >= last_evaluation_) throw Ended();
    try {
      const Evaluation found = step.isZero(0) ? first_ : evaluate_after(unit_ * step);
      slopes = unit_ * found.slopes;
      return found.target;
    } catch (...) {
      error_ = std::current_exception();
      throw Ended();
    }
  }

 private:
  struct Ended {};

  Evaluation evaluate_after(const Vector& step) {
    const Vector point = origin_ + whitening_.change_for(step);
    Evaluation found = evaluate(objective_, search_, {point.data(), search_.point.size()});
    found.slopes = whitening_.whitened(found.slopes);
    if (found.target < best_) {
      best_ = found.target;
      is_flat_ = found.slopes.norm() < std::max(tolerance_, slope_reduction_of_round * first_.slopes.norm());
      search_.point.assign(point.begin(), point.end());
    }
    return found;
  }

  const Objective& objective_;
  Search& search_;
  int last_evaluation_;
  Vector origin_;
  Whitening whitening_;
  double tolerance_;  // For the distance from the minimum, in standard deviations.
  Evaluation first_;
  double best_;
  bool is_flat_;
  double unit_ = 1;
  std::exception_ptr error_;
};

}  // namespace

std::vector<double> variances_of(std::span<const Values> functions, const Information::Shot& shot) {
  const Matrix factor = factor_of(matrix_of(shot.own));
  std::vector<double> variances;
  for (const Values& function : functions)
    variances.push_back(forward(factor, Eigen::Map<const Vector>(function.data(), value::count)).squaredNorm());
  return variances;
}

Verdict minimise(const Objective& objective, Search& search, int max_evaluations,
                 const std::function<void()>& after_round) {
  for (;;) {
    // The information changes most at first. Later, what the solver has learnt is worth more than a new estimate.
    const int last = std::min(max_evaluations, search.evaluations + (8 << std::min(search.rounds / 3, 2)));
    Information information = objective.begin_round(search.point);
    const Evaluation first = evaluate(objective, search, search.point);
    if (first.target == HUGE_VAL) return Verdict::stuck;
    information = with_curvature_of_slopes(std::move(information), first.slopes);
    const Verdict verdict = Round(objective, information, first, search, last).run();
    if (verdict != Verdict::unfinished || search.evaluations >= max_evaluations) return verdict;
    ++search.rounds;
    if (after_round) after_round();
  }
}

}  // namespace ewald::refine
