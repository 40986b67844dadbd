#pragma once

#include <cmath>

namespace ewald::bragg {

/// Means and co-moments by Welford's updates, which do not cancel.
struct PairedMoments {
  void add(double x, double y) {
    const double dx = x - mean_x, dy = y - mean_y;
    count += 1;
    mean_x += dx / count;
    mean_y += dy / count;
    xx += dx * (x - mean_x);
    yy += dy * (y - mean_y);
    xy += dx * (y - mean_y);
  }
  double correlation() const { return xy / std::sqrt(xx * yy); }

  double count = 0, mean_x = 0, mean_y = 0, xx = 0, yy = 0, xy = 0;
};

}  // namespace ewald::bragg
