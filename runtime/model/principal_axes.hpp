// Eigenvalues of symmetric 3 x 3 matrices, and functions of such matrices.
#pragma once

#include "codelets/core/linear.hpp"

namespace ewald::model {

struct PrincipalAxes {
  Vec3 values;  // From the least to the greatest.
  Mat3 axes;    // A row for each.
};

PrincipalAxes principal_axes(const Mat3& symmetric);

/// The matrix with the same axes, and `function` of each eigenvalue: its root, logarithm or exponential.
Mat3 map_eigenvalues(const Mat3& symmetric, const auto& function) {
  const PrincipalAxes own = principal_axes(symmetric);
  Mat3 result = zero_matrix;
  for (int i = 0; i < 3; ++i) result = result + function(own.values[i]) * outer(own.axes.row[i], own.axes.row[i]);
  return result;
}

}  // namespace ewald::model
