#include "runtime/bragg/scale/sorted_terms.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <utility>

#include "codelets/bragg/scale/still_scales.hpp"

namespace ewald::bragg {

std::size_t owners_for(const Engine& engine, std::size_t observations) {
  constexpr std::size_t least_for_a_gpu = 1'000'000;
  return std::min<std::size_t>(engine.workers().cuda, std::max<std::size_t>(observations / least_for_a_gpu, 1));
}

/// Each share passes over all the ranks, so there is only one for each worker.
SortedTerms::SortedTerms(Engine& engine, UniqueReflections& unique) : engine_(engine), unique_(unique) {
  constexpr std::size_t min_terms_in_task = 2000;
  const Workers workers = engine.workers();
  const std::size_t usable = unique.usable_observations();
  const std::size_t count = std::min<std::size_t>({workers.cuda > 0 ? owners_for(engine, usable) : workers.cpu,
                                                   usable / min_terms_in_task + 1, RefineScales::max_parts});
  const Buffer<Term> classified = std::exchange(unique.terms, {});
  for (std::size_t i = 1, first = 0; i <= count; ++i) {
    const std::size_t end = std::ranges::lower_bound(unique.starts, usable * i / count) - unique.starts.begin();
    const std::size_t terms = unique.starts[end] - unique.starts[first];
    if (terms == 0) continue;
    shares_.push_back({i - 1,
                       {first, end - first},
                       unique.starts[first],
                       engine.constant(unique.starts.slice(first, end - first + 1), "starts"),
                       engine.constant(unique.inv_d2.slice(first, end - first), "inv_d2"),
                       count == 1 ? Buffer<Term>(classified.handle(), terms) : engine.temporary<Term>(terms, "terms")});
    first = end;
  }
}

void SortedTerms::choose_sample(std::size_t wanted) {
  if (wanted >= unique_.usable_observations()) {
    sample_.starts.assign(unique_.starts.begin(), unique_.starts.end());
    sample_.inv_d2.assign(unique_.inv_d2.begin(), unique_.inv_d2.end());
    sampled_ranks_ = engine_.array<std::uint32_t>(unique_.usable_observations());
    std::iota(sampled_ranks_.begin(), sampled_ranks_.end(), 0U);
    sample_.terms = engine_.array<Term>(sampled_ranks_.size());
    return;
  }
  // Few terms of many reflections cover the resolutions better than all the terms of a few.
  std::size_t most_of_one = 16, available = 0;
  const auto taken_of = [&](std::size_t reflection) {
    const std::size_t count = unique_.starts[reflection + 1] - unique_.starts[reflection];
    return count > 1 ? std::min(count, most_of_one) : 0;
  };
  for (std::size_t before = 1; available < wanted && available != before;) {
    before = std::exchange(available, 0);
    most_of_one *= 2;
    for (std::size_t i = 0; i < unique_.size(); ++i) available += taken_of(i);
  }

  sample_ = {};
  std::vector<std::uint32_t> ranks;
  for (std::size_t i = 0; i < unique_.size(); ++i) {
    // Multiples of the golden ratio spread evenly, and fall in step with no row of the lattice.
    const double lot = std::numbers::phi * static_cast<double>(i);
    const std::size_t taken = taken_of(i), count = unique_.starts[i + 1] - unique_.starts[i];
    if (taken == 0 || (lot - std::floor(lot)) * static_cast<double>(available) >= static_cast<double>(wanted)) continue;
    const std::size_t offset = i % count;
    for (std::size_t k = 0; k < taken; ++k) ranks.push_back(unique_.starts[i] + (k * count + offset) / taken);
    sample_.starts.push_back(ranks.size());
    sample_.inv_d2.push_back(unique_.inv_d2[i]);
  }
  sampled_ranks_ = engine_.array<std::uint32_t>(ranks.size());
  std::ranges::copy(ranks, sampled_ranks_.begin());
  sample_.terms = engine_.array<Term>(ranks.size());
}

void SortedTerms::merge(Item& item, MergeTerms::Params params, const Array<MergedSums>& sums) const {
  for (const Share& share : shares_) {
    params.observations = share.terms.size();
    const Range own = share.reflections;
    item.set_owner(share.owner);
    item.submit<MergeTerms>(
        params, share.starts, share.inv_d2, share.terms,
        sums.empty() ? Buffer<MergedSums>{} : item.output(sums.slice(own.first, own.count), "merged"));
  }
}

void SortedTerms::fetch_sample(Item& item) const {
  const auto position_of = [this](std::size_t rank) {
    return static_cast<std::size_t>(std::ranges::lower_bound(sampled_ranks_, rank) - sampled_ranks_.begin());
  };
  for (const Share& share : shares_) {
    const std::size_t first = position_of(share.first_rank);
    const std::size_t count = position_of(share.first_rank + share.terms.size()) - first;
    if (count == 0) continue;
    item.set_owner(share.owner);
    item.submit<SampleTerms>({share.first_rank}, item.input(sampled_ranks_.slice(first, count), "sampled_ranks"),
                             share.terms, item.output(sample_.terms.slice(first, count), "sample"));
  }
}

}  // namespace ewald::bragg
