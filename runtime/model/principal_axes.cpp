#include "runtime/model/principal_axes.hpp"

#include <Eigen/Eigenvalues>

namespace ewald::model {

PrincipalAxes principal_axes(const Mat3& symmetric) {
  Eigen::Matrix3d matrix;
  for (int i = 0; i < 9; ++i) matrix(i / 3, i % 3) = symmetric.row[i / 3][i % 3];
  const Eigen::SelfAdjointEigenSolver<Eigen::Matrix3d> solver(matrix);
  const auto to_vec3 = [](const Eigen::Vector3d& v) { return Vec3{v.x(), v.y(), v.z()}; };
  const Eigen::Matrix3d& axes = solver.eigenvectors();
  return {to_vec3(solver.eigenvalues()), from_rows(to_vec3(axes.col(0)), to_vec3(axes.col(1)), to_vec3(axes.col(2)))};
}

}  // namespace ewald::model
