#pragma once

#include <cstddef>

#include "codelets/core/cost.hpp"
#include "codelets/core/view.hpp"

namespace ewald::pipeline {

/// Convolves each panel of an image with a symmetric kernel along one axis. What passes a panel's edge is lost.
struct PointSpread {
  static constexpr char name[] = "pipeline.point_spread";
  static constexpr int max_reach = 31;
  struct Params {
    std::size_t stride;  // Between neighbours along the axis: 1, or the panel's width.
    int length;          // The panel's pixels along the axis.
    int reach;
    double weights[max_reach + 1];  // By distance.

    EWALD_HOST_DEVICE double spread_to(std::size_t pixel, const double* image) const {
      const auto place = static_cast<int>(pixel / stride % length);
      double sum = weights[0] * image[pixel];
      for (int away = 1; away <= reach; ++away) {
        if (place >= away) sum += weights[away] * image[pixel - away * stride];
        if (place + away < length) sum += weights[away] * image[pixel + away * stride];
      }
      return sum;
    }
  };
  static Cost cost(const Params& params, std::size_t pixels, std::size_t /*unused*/) {
    return Cost{1e-9, 2e-12} * (static_cast<double>(pixels) * (4 + params.reach));
  }

  static void cpu(const Params& params, In<double> image, Out<double> spread);
  static void cuda(Stream stream, const Params& params, In<double> image, Out<double> spread);
};

}  // namespace ewald::pipeline
