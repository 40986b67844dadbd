// Eigen solves these. Debian's Ceres would load over 20 further libraries at every start of a program.
#include "runtime/bragg/geometry/equations.hpp"

#include <Eigen/Cholesky>

namespace ewald::bragg::fitting {
namespace {

using Matrix = Eigen::MatrixXd;

std::vector<int> free_among(std::span<const double> sigmas) {
  std::vector<int> free;
  for (int i = 0; i < std::ssize(sigmas); ++i) {
    if (sigmas[i] > 0) free.push_back(i);
  }
  return free;
}

template <std::size_t Rows, std::size_t Columns>
Matrix to_matrix(const std::array<std::array<double, Columns>, Rows>& rows) {
  Matrix matrix(Rows, Columns);
  for (int i = 0; i < matrix.size(); ++i) matrix(i / Columns, i % Columns) = rows[i / Columns][i % Columns];
  return matrix;
}

Matrix mirrored(const Matrix& lower) { return lower.selfadjointView<Eigen::Lower>(); }

/// A held unknown has no other entries, so it gets an equation that keeps it.
void restrain(Matrix& matrix, Matrix& targets, std::span<const double> values, std::span<const double> sigmas) {
  for (int i = 0; i < std::ssize(sigmas); ++i) {
    const double weight = sigmas[i] > 0 ? 1 / (sigmas[i] * sigmas[i]) : 1;
    matrix(i, i) += weight;
    targets(i, shared_unknowns) -= weight * values[i];
  }
}

std::optional<Matrix> inverse_of(const Matrix& matrix) {
  const Eigen::LLT<Matrix> factors(matrix);
  if (factors.info() != Eigen::Success || !matrix.allFinite()) return std::nullopt;
  return factors.solve(Matrix::Identity(matrix.rows(), matrix.cols()));
}

template <std::size_t N>
Step<N> to_step(const Matrix& change, const Matrix& covariance, const std::vector<int>& free) {
  Step<N> step{};
  for (const int i : free) {
    step.change[i] = change(i, 0);
    for (const int j : free) step.covariance[i][j] = covariance(i, j);
  }
  return step;
}

}  // namespace

GeometryEquations::GeometryEquations(std::size_t blocks, const BlockValues& block_sigmas,
                                     const SharedValues& shared_sigmas)
    : block_sigmas_(block_sigmas),
      shared_sigmas_(shared_sigmas),
      free_block_(free_among(block_sigmas)),
      free_shared_(free_among(shared_sigmas)),
      blocks_(blocks) {}

void GeometryEquations::add(std::size_t block, double share, const Rates& rates, Vec3 residual, Vec3 weights) {
  const auto weighted = [&](Vec3 rate) { return Vec3{weights.x * rate.x, weights.y * rate.y, weights.z * rate.z}; };
  const auto add_to_row = [&](Row& row, Vec3 rate) {
    for (const int j : free_shared_) row[j] += dot(rate, rates.shared[j]);
    row[shared_unknowns] -= dot(rate, residual);
  };
  for (const int i : free_shared_) add_to_row(shared_[i], weighted(rates.shared[i]));
  for (const int i : free_block_) {
    const Vec3 rate = weighted(rates.block[i]);
    add_to_row(blocks_[block].coupling[i], (1 - share) * rate);
    if (share > 0) add_to_row(blocks_[block + 1].coupling[i], share * rate);
    for (const int j : free_block_) {
      if (j > i) break;
      const double product = dot(rate, rates.block[j]);
      blocks_[block].own[i][j] += (1 - share) * (1 - share) * product;
      if (share == 0) continue;
      blocks_[block].next[i][j] += (1 - share) * share * product;
      blocks_[block + 1].own[i][j] += share * share * product;
    }
  }
}

// Block elimination of the tridiagonal part, and then the Schur complement: Golub and Van Loan, Matrix Computations.
std::optional<GeometryEquations::Solution> GeometryEquations::solve(std::span<const BlockValues> blocks,
                                                                    const SharedValues& shared) const {
  struct Eliminated {
    Matrix covariance;  // While the shared unknowns are held.
    Matrix gain;        // What a change of the next block takes from this one.
    Matrix response;    // What one of each shared unknown takes from it, and then its change without those.
  };
  std::vector<Eliminated> chain(blocks_.size());
  for (std::size_t k = 0; k < chain.size(); ++k) {
    Matrix own = mirrored(to_matrix(blocks_[k].own)), targets = to_matrix(blocks_[k].coupling);
    restrain(own, targets, blocks[k], block_sigmas_);
    if (k > 0) {
      const Matrix link = mirrored(to_matrix(blocks_[k - 1].next));
      own -= link * chain[k - 1].gain;
      targets -= link * chain[k - 1].response;
    }
    const std::optional<Matrix> inverse = inverse_of(own);
    if (!inverse) return std::nullopt;
    chain[k] = {*inverse, *inverse * mirrored(to_matrix(blocks_[k].next)), *inverse * targets};
  }
  const auto sandwich = [](const Matrix& outer, const Matrix& inner) -> Matrix {
    return Matrix(outer * inner) * Matrix(outer.transpose());
  };
  Matrix reduced = to_matrix(shared_);
  for (std::size_t k = chain.size(); k-- > 0;) {
    if (k + 1 < chain.size()) {
      chain[k].response -= chain[k].gain * chain[k + 1].response;
      chain[k].covariance += sandwich(chain[k].gain, chain[k + 1].covariance);
    }
    reduced -= Matrix(to_matrix(blocks_[k].coupling).leftCols(shared_unknowns).transpose()) * chain[k].response;
  }
  Matrix complement = reduced.leftCols(shared_unknowns);
  restrain(complement, reduced, shared, shared_sigmas_);
  const std::optional<Matrix> covariance = inverse_of(complement);
  if (!covariance || !reduced.allFinite()) return std::nullopt;
  const Matrix change = *covariance * Matrix(reduced.rightCols(1));

  Solution solution{.shared = to_step<shared_unknowns>(change, *covariance, free_shared_)};
  for (const Eliminated& block : chain) {
    const Matrix response = block.response.leftCols(shared_unknowns);
    solution.blocks.push_back(to_step<block_unknowns>(block.response.rightCols(1) - Matrix(response * change),
                                                      block.covariance + sandwich(response, *covariance), free_block_));
  }
  return solution;
}

}  // namespace ewald::bragg::fitting
