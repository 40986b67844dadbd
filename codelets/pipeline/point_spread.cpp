#include "codelets/pipeline/point_spread.hpp"

namespace ewald::pipeline {

void PointSpread::cpu(const Params& params, In<double> image, Out<double> spread) {
  for (std::size_t i = 0; i < image.size; ++i) spread[i] = params.spread_to(i, image.data);
}

}  // namespace ewald::pipeline
