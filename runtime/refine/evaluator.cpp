#include "runtime/refine/evaluator.hpp"

#include <utility>

namespace ewald::refine {

void Evaluator::expect(std::size_t evaluations) {
  const std::scoped_lock lock(mutex_);
  series_.emplace(engine_, left_ = evaluations);
}

diffraction::Result Evaluator::operator()(diffraction::Shot shot, diffraction::Request request) {
  constexpr std::size_t unexpected = 100;
  const diffraction::PlannedShot planned(std::move(shot), std::move(request));
  const auto has_room = [&] {
    if (left_ == 0) series_.emplace(engine_, left_ = unexpected);
    return series_ && series_->room() > 0;
  };
  Future<diffraction::Result> result;
  {
    std::unique_lock lock(mutex_);
    may_have_room_.wait(lock, has_room);
    may_have_room_.notify_one();  // There may be room for more than this one.
    series_.value().take();
    --left_;
    result = simulator_.submit(planned);
  }
  result.wait();
  {
    const std::scoped_lock lock(mutex_);
    may_have_room_.notify_one();
  }
  return result.get();
}

}  // namespace ewald::refine
