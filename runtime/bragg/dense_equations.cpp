#include "runtime/bragg/dense_equations.hpp"

#include <Eigen/Cholesky>

namespace ewald::bragg {

void DenseEquations::add(std::span<const Entry> row, double target, double sigma) {
  for (const Entry& own : row) {
    const double weighted = own.factor / (sigma * sigma);
    for (const Entry& other : row) {
      if (other.unknown <= own.unknown) values_[place(own.unknown, other.unknown)] += weighted * other.factor;
    }
    values_[place(unknowns_, own.unknown)] += weighted * target;
  }
}

std::vector<double> DenseEquations::solve() const {
  Eigen::MatrixXd matrix = Eigen::MatrixXd::Zero(unknowns_, unknowns_);
  for (int i = 0; i < unknowns_; ++i) {
    for (int j = 0; j <= i; ++j) matrix(i, j) = values_[place(i, j)];
  }
  const Eigen::LLT<Eigen::MatrixXd> factors(matrix);
  const Eigen::VectorXd x = factors.solve(Eigen::Map<const Eigen::VectorXd>(&values_[place(unknowns_, 0)], unknowns_));
  if (factors.info() != Eigen::Success || !x.allFinite()) return std::vector<double>(unknowns_);
  return {x.data(), x.data() + unknowns_};
}

}  // namespace ewald::bragg
