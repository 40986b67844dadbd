#include "runtime/bragg/integrator.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "codelets/bragg/integrate/predict.hpp"
#include "codelets/bragg/integrate/predict_steps.hpp"
#include "codelets/bragg/spots/find_spots.hpp"
#include "runtime/bragg/detector_tables.hpp"
#include "runtime/bragg/frame_checks.hpp"
#include "runtime/bragg/index/indexer.hpp"
#include "runtime/bragg/integrate/overlaps.hpp"
#include "runtime/engine/item.hpp"
#include "runtime/engine/transfer.hpp"

namespace ewald::bragg {
namespace {

constexpr char undecodable[] = "the compressed pixels do not decode to one image";

/// Frames that share tasks, and the host's side of their lists.
struct Batch {
  std::vector<std::size_t> members;
  std::shared_ptr<const DetectorTables> tables;
  Capacity capacity;
  Array<FrameState> states;
  Array<Spot> spots;
  Array<Reflection> reflections;
  Array<Measurement> measurements;
};

Capacity larger_of(const Capacity& a, const Capacity& b) {
  return {std::max(a.strong_pixels, b.strong_pixels), std::max(a.spots, b.spots),
          std::max(a.reflections, b.reflections)};
}

bool fits(const Capacity& needed, const Capacity& room) {
  return needed.strong_pixels <= room.strong_pixels && needed.spots <= room.spots &&
         needed.reflections <= room.reflections;
}

}  // namespace

class Integrator::Graph : public std::enable_shared_from_this<Graph> {
 public:
  Graph(Engine& engine, Settings settings) : engine_(engine), settings_(std::move(settings)) {
    settings_.validate();
    quantile_ = normal_quantile(settings_.spot_probability);
    if (const std::optional<KnownCell>& known = settings_.known_cell) {
      indexing_ = {0, 0, 0, known->most_crystals, known->length_tolerance, to_target(*known)};
      indexing_.directions = Index::directions_for(length(indexing_.target.primitive.row[0]));
      search_table_ = keep_on_devices(engine, Index::search_table(indexing_.directions), "search_table");
    }
  }

  Future<std::vector<FrameResult>> process(std::vector<Frame> frames, const Capacity& at_least) {
    Item item(engine_);
    return item.finish(add_frames(item, std::move(frames), at_least));
  }

  /// With the caller's indexer, if there is one.
  PendingFrames add_all_stages(Item& item, std::vector<Frame> frames) {
    if (!settings_.indexer) return add_frames(item, std::move(frames), {});
    return [self = shared_from_this(), collect = add_frames(item, frames, {}), frames] {
      return collect().then([self, frames](std::vector<FrameResult> results) {
        return self->index_by_caller(frames, std::move(results));
      });
    };
  }

  PendingFrames add_frames(Item& item, std::vector<Frame> frames, const Capacity& at_least) {
    std::vector<FrameResult> results(frames.size());
    std::vector<Batch> batches;
    // Without a cost the engine splits only by the user's grain.
    for (const Range& range : item.split(Cost{}, frames.size())) {
      const std::size_t first_batch = batches.size();
      for (std::size_t i = range.first; i < range.end(); ++i) {
        if (!frames[i].detector) throw InputError("a frame has no detector");
        std::shared_ptr<const DetectorTables> tables;
        try {
          check_beam(frames[i].beam);
          tables = cache_.get(engine_, frames[i], settings_);
          check_frame(frames[i], *tables, settings_);
          if (frames[i].centres) check_centres(*frames[i].detector, *frames[i].centres);
          if (!frames[i].centres) tables->rings(engine_);
        } catch (const InputError& error) {
          results[i].damage = error.what();
          continue;
        }
        if (batches.empty()) item.place<FindSpots>(cost_of(*tables, frames.size()), frames.size());
        const std::size_t most = item.may_use_gpus() ? max_frames_in_batch : 1;  // Cores take a frame each.
        if (batches.size() == first_batch || batches.back().tables != tables || batches.back().members.size() == most ||
            frames[batches.back().members[0]].centres.has_value() != frames[i].centres.has_value()) {
          batches.push_back({{}, tables, larger_of(usual_capacity(), at_least)});
        }
        batches.back().members.push_back(i);
      }
    }
    for (Batch& batch : batches) submit(item, frames, batch);
    return [self = shared_from_this(), frames = std::move(frames), batches = std::move(batches),
            results = std::move(results)]() mutable { return self->collect(frames, batches, std::move(results)); };
  }

  Photons add_photons(Item& item, Frame frame) {
    const auto tables = cache_.get(engine_, frame, settings_);
    check_beam(frame.beam);
    check_frame(frame, *tables, settings_);
    item.place<Decode>(cost_of(*tables, 1));
    const Array<FrameState> state = engine_.array<FrameState>(1);
    state[0] = initial_state(frame);
    return {decode(item, {&frame}, *tables, item.output(state, "frame_states")), [state] {
              if (state[0].is_damaged != 0) throw DamagedFrame(undecodable);
            }};
  }

  Future<Array<Measurement>> integrate(Frame frame, const Strided<const std::int32_t>& image,
                                       std::span<const Reflection> centres) {
    const auto tables = cache_.get(engine_, frame, settings_);
    check_beam(frame.beam);
    if (image.columns != static_cast<std::size_t>(tables->shape.width) || image.size() != tables->shape.pixels()) {
      throw InputError("the image and the detector differ in size");
    }
    check_centres(*frame.detector, centres);
    Item item(engine_);
    item.place<Integrate>(cost_of(*tables, 1));
    frame.pixels = gather<std::int32_t>(item, image, "frame");
    const Array<FrameState> state = engine_.array<FrameState>(1);
    state[0] = initial_state(frame);
    state[0].reflections = static_cast<int>(centres.size());
    const Buffer<FrameState> states = item.output(state, "frame_states");
    const Integrate::Params params = integration(*tables, 1, state[0].reflections);
    const Array<Measurement> measurements = engine_.array<Measurement>(centres.size());
    item.submit<Integrate>(params, decode(item, {&frame}, *tables, states), tables->panels, states,
                           item.copy_in(centres, "reflections"), scratch_for<Integrate>(params),
                           item.output(measurements, "measurements"));
    return item.finish([measurements] { return Array<Measurement>(measurements); });
  }

  Future<std::vector<FoundCrystal>> index(const Frame& frame, std::span<const Spot> spots) {
    if (!settings_.known_cell) throw InputError("indexing needs a cell and a space group");
    check_beam(frame.beam);
    frame.detector->validate();
    for (const Spot& spot : spots) {
      require_on_panel(*frame.detector, spot.panel, spot.x, spot.y);
      if (!std::isfinite(spot.intensity)) throw InputError("a spot's intensity is not a number");
    }
    Item item(engine_);
    const Array<FrameState> state = engine_.array<FrameState>(1);
    state[0] = initial_state(frame);
    state[0].spots = static_cast<int>(spots.size());
    const Index::Params params = indexing(1, state[0].spots);
    item.place<Index>(Index::cost(params));
    item.submit<Index>(params, search_table_,
                       keep_on_devices(engine_, to_geometry(*frame.detector, frame.beam), "panels"),
                       item.copy_in(spots, "spots"), scratch_for<Index>(params), item.output(state, "frame_states"));
    return item.finish([self = shared_from_this(), state] { return self->crystals_of({}, state[0]); });
  }

 private:
  static Cost cost_of(const DetectorTables& tables, std::size_t frames) {
    return Cost{3e-9, 2e-11} * static_cast<double>(tables.shape.pixels() * frames);
  }

  template <class K>
  Buffer<std::byte> scratch_for(const typename K::Params& params) {
    return engine_.temporary<std::byte>(K::scratch_bytes(params), "scratch");
  }

  FrameState initial_state(const Frame& frame) const {
    FrameState state{to_geometry(frame.beam), settings_.radii.value_or(Radii{})};
    for (const model::Crystal& crystal : frame.crystals) state.lattices[state.crystals++] = to_lattice(crystal);
    return state;
  }

  Index::Params indexing(int frames, int capacity) const {
    Index::Params params = indexing_;
    params.frames = frames;
    params.capacity = capacity;
    return params;
  }

  Integrate::Params integration(const DetectorTables& tables, int frames, int capacity) const {
    return {tables.shape, frames, capacity, settings_.mode, settings_.overlap, tables.radial_bins, 0};
  }

  Buffer<std::int32_t> decode(Item& item, const std::vector<const Frame*>& frames, const DetectorTables& tables,
                              const Buffer<FrameState>& states) {
    Decode::Params params = tables.decoding;
    std::vector<Buffer<const std::uint8_t>> stored;
    std::vector<std::uint32_t> block_table;
    for (const Frame* frame : frames) {
      const int i = params.frames++;
      if (!frame->pixels.empty()) {
        params.packings[i] = {Encoding::raw, 4, true, 0, static_cast<std::uint32_t>(4 * frame->pixels.size())};
        stored.emplace_back(frame->pixels.handle(), params.packings[i].size);
        continue;
      }
      const StoredImage& image = frame->image;
      params.packings[i] = image.packing;
      stored.push_back(item.input(image.bytes, "frame"));
      if (image.block_starts.empty()) continue;
      params.tables[i] = {static_cast<std::uint32_t>(block_table.size()),
                          static_cast<std::uint32_t>(image.block_starts.size() - 1), image.block_bytes};
      block_table.insert(block_table.end(), image.block_starts.begin(), image.block_starts.end());
    }
    Buffer<std::int32_t> images = engine_.temporary<std::int32_t>(frames.size() * tables.shape.stride(), "images");
    item.submit<Decode>(params, stored, item.copy_in<std::uint32_t>(block_table, "block_table"), tables.mask,
                        tables.panels, scratch_for<Decode>(params), images, states);
    return images;
  }

  void submit(Item& item, const std::vector<Frame>& all_frames, Batch& batch) {
    const DetectorTables& tables = *batch.tables;
    const int count = static_cast<int>(batch.members.size());
    const Capacity& room = batch.capacity;

    std::vector<const Frame*> frames;
    bool has_crystals = false, lacks_crystals = false, lacks_widths = false;
    batch.states = engine_.array<FrameState>(count);
    for (const std::size_t member : batch.members) {
      const Frame& frame = all_frames[member];
      batch.states[frames.size()] = initial_state(frame);
      if (frame.centres) batch.states[frames.size()].reflections = static_cast<int>(frame.centres->size());
      frames.push_back(&frame);
      (frame.crystals.empty() ? lacks_crystals : has_crystals) = true;
      for (const model::Crystal& crystal : frame.crystals) lacks_widths |= !crystal.mosaic;
    }
    const Buffer<FrameState> states = item.output(batch.states, "frame_states");
    item.set_priority(0);
    const Buffer<std::int32_t> images = decode(item, frames, tables, states);

    // A frame that has begun goes on first, while its image is in the cache.
    item.set_priority(1);
    if (frames[0]->centres) return integrate_centres(item, frames, images, states, batch);
    const DetectorTables::Rings& rings = tables.rings(engine_);
    batch.spots = engine_.array<Spot>(std::size_t{1} * count * room.spots);
    const Buffer<Spot> spots = item.output(batch.spots, "spots");
    const FindSpots::Params finding{tables.shape, count, rings.count,     settings_.spot_probability,
                                    quantile_,    room,  !settings_.radii};
    item.submit<FindSpots>(finding, images, rings.map, rings.runs, tables.panels, scratch_for<FindSpots>(finding),
                           spots, states);
    const bool indexes = lacks_crystals && settings_.known_cell && !settings_.indexer;
    if (!indexes && !has_crystals) return;

    const ProfileLimits limits{settings_.d_min, tables.greatest_sin_theta, !settings_.radii};
    if (lacks_widths || (has_crystals && limits.widens_radii)) {
      const EstimateWidths::Params params{count, room.spots, limits};
      item.submit<EstimateWidths>(params, tables.panels, spots, scratch_for<EstimateWidths>(params), states);
    }
    if (indexes) {
      Index::Params params = indexing(count, room.spots);
      params.limits = limits;
      item.submit<Index>(params, search_table_, tables.panels, spots, scratch_for<Index>(params), states);
    }
    batch.reflections = engine_.array<Reflection>(std::size_t{1} * count * room.reflections);
    batch.measurements = engine_.array<Measurement>(batch.reflections.size());
    const Buffer<Reflection> reflections = item.output(batch.reflections, "reflections");
    item.submit<Predict>({count, room.reflections, settings_.d_min, tables.greatest_sin_theta}, tables.panels,
                         reflections, states);
    const Integrate::Params params = integration(tables, count, room.reflections);
    item.submit<Integrate>(params, images, tables.panels, states, reflections, scratch_for<Integrate>(params),
                           item.output(batch.measurements, "measurements"));
  }

  void integrate_centres(Item& item, const std::vector<const Frame*>& frames, const Buffer<std::int32_t>& images,
                         const Buffer<FrameState>& states, Batch& batch) {
    int most = 1;
    for (const FrameState& state : batch.states) most = std::max(most, state.reflections);
    batch.capacity = {
        0, 0, static_cast<int>(std::bit_ceil(static_cast<unsigned>(most)))};  // Few sizes, so that memory is reused.
    batch.reflections = engine_.array<Reflection>(frames.size() * batch.capacity.reflections);
    batch.measurements = engine_.array<Measurement>(batch.reflections.size());
    for (std::size_t i = 0; i < frames.size(); ++i) {
      if (const auto& centres = frames[i]->centres)
        std::ranges::copy(*centres, &batch.reflections[i * batch.capacity.reflections]);
    }
    const Integrate::Params params =
        integration(*batch.tables, static_cast<int>(frames.size()), batch.capacity.reflections);
    item.submit<Integrate>(params, images, batch.tables->panels, states, item.input(batch.reflections, "reflections"),
                           scratch_for<Integrate>(params), item.output(batch.measurements, "measurements"));
  }

  std::vector<FoundCrystal> crystals_of(const std::vector<model::Crystal>& given, const FrameState& state) const {
    std::vector<FoundCrystal> crystals;
    for (int i = 0; i < state.crystals; ++i) {
      const Lattice& lattice = state.lattices[i];
      const model::SpaceGroup& group = given.empty() ? settings_.known_cell->space_group : given[i].space_group;
      crystals.push_back({to_crystal(lattice, group), lattice.indexed_spots, lattice.rms_distance});
    }
    return crystals;
  }

  /// A frame whose lists overflowed runs again with more room.
  Future<std::vector<FrameResult>> collect(const std::vector<Frame>& frames, const std::vector<Batch>& batches,
                                           std::vector<FrameResult> results) {
    std::vector<std::pair<std::size_t, Capacity>> overflowed;
    for (const Batch& batch : batches) {
      for (std::size_t i = 0; i < batch.members.size(); ++i) {
        const std::size_t member = batch.members[i];
        const FrameState& state = batch.states[i];
        if (state.is_damaged != 0) {
          results[member] = {undecodable};
        } else if (state.needed.reflections > max_reflections) {
          results[member] = {"its crystals predict more than 4 million reflections"};
        } else if (!fits(state.needed, batch.capacity)) {
          overflowed.emplace_back(member, make_room(state.needed, batch.capacity));
        } else {
          results[member] = result_of(frames[member], batch, i);
        }
      }
    }
    Future<std::vector<FrameResult>> all = ready_future(std::move(results));
    // One after the other, since each may need very much memory.
    for (const auto& [member, room] : overflowed) {
      all = std::move(all).then([self = shared_from_this(), frame = frames[member], member = member,
                                 room = room](std::vector<FrameResult> so_far) {
        return self->run_again({frame}, {member}, room, std::move(so_far));
      });
    }
    return all;
  }

  /// The results of the frames take these places among the others.
  Future<std::vector<FrameResult>> run_again(std::vector<Frame> frames, std::vector<std::size_t> places,
                                             const Capacity& at_least, std::vector<FrameResult> results) {
    if (frames.empty()) return ready_future(std::move(results));
    return process(std::move(frames), at_least)
        .then([places = std::move(places), results = std::move(results)](std::vector<FrameResult> again) mutable {
          for (std::size_t i = 0; i < places.size(); ++i) results[places[i]] = std::move(again[i]);
          return std::move(results);
        });
  }

  FrameResult result_of(const Frame& frame, const Batch& batch, std::size_t place) {
    const FrameState& state = batch.states[place];
    FrameResult result{{},
                       frame.beam,
                       frame.detector,
                       state.radii,
                       batch.spots.slice(place * batch.capacity.spots, state.spots),
                       crystals_of(frame.crystals, state)};
    if (state.reflections > 0) {
      result.reflections = batch.reflections.slice(place * batch.capacity.reflections, state.reflections);
      result.measurements = batch.measurements.slice(place * batch.capacity.reflections, state.reflections);
    }
    if (state.crystals > 1) clear_overlaps(result);
    return result;
  }

  void clear_overlaps(const FrameResult& result) const {
    const std::vector<bool> is_overlapped = find_overlaps(result, settings_);
    for (std::size_t i = 0; i < is_overlapped.size(); ++i) {
      if (!is_overlapped[i]) continue;
      Measurement& own = result.measurements[i];
      own.i_sum = own.sigma_sum = own.var_bkg_sum = own.i_prf = own.sigma_prf = own.var_bkg_prf = NAN;
      own.is_strong = false;
    }
  }

  /// The caller's indexer may wait for the engine, so it cannot be a task. The frames that it indexes run again.
  Future<std::vector<FrameResult>> index_by_caller(const std::vector<Frame>& frames, std::vector<FrameResult> results) {
    std::vector<Frame> indexed;
    std::vector<std::size_t> places;
    for (std::size_t i = 0; i < frames.size(); ++i) {
      if (!frames[i].crystals.empty()) continue;
      const std::vector<model::Experiment> found =
          call_indexer(engine_, settings_.indexer, {frames[i].beam, frames[i].detector}, results[i].spots.span());
      if (found.empty()) continue;
      places.push_back(i);
      Frame& frame = indexed.emplace_back(frames[i]);
      frame.beam = found[0].beam;
      frame.detector = found[0].detector;
      for (const model::Experiment& each : found) frame.crystals.push_back(each.crystal.value_or(model::Crystal{}));
    }
    return run_again(std::move(indexed), std::move(places), {}, std::move(results));
  }

  Capacity usual_capacity() {
    const std::scoped_lock lock(mutex_);
    return usual_;
  }

  /// Later frames start with this capacity, up to a limit, so that one noisy frame does not enlarge all buffers.
  Capacity make_room(const Capacity& needed, const Capacity& before) {
    const auto grown = [](int count) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count))); };
    const Capacity room =
        larger_of(before, {grown(needed.strong_pixels), grown(needed.spots), grown(needed.reflections)});
    const std::scoped_lock lock(mutex_);
    if (fits(room, {1 << 20, 1 << 16, 1 << 17})) usual_ = larger_of(usual_, room);
    return room;
  }

  Engine& engine_;
  Settings settings_;
  double quantile_;
  Index::Params indexing_{};
  Buffer<const float> search_table_;
  DetectorTableCache cache_;
  std::mutex mutex_;
  Capacity usual_{1 << 16, 1 << 11, 6 << 10};
};

Integrator::Integrator(Engine& engine, const Settings& settings)
    : engine_(&engine), graph_(std::make_shared<Graph>(engine, settings)) {}

Future<std::vector<FrameResult>> Integrator::process(std::vector<Frame> frames) const {
  Item item(*engine_);
  return item.finish(add_frames(item, std::move(frames)));
}

Integrator::PendingFrames Integrator::add_frames(Item& item, std::vector<Frame> frames) const {
  return graph_->add_all_stages(item, std::move(frames));
}

Integrator::Photons Integrator::add_photons(Item& item, Frame frame) const {
  return graph_->add_photons(item, std::move(frame));
}

Future<Array<Measurement>> Integrator::integrate(const model::Beam& beam, const model::Detector& detector,
                                                 const Strided<const std::int32_t>& image,
                                                 std::span<const Reflection> centres) const {
  return graph_->integrate({.beam = beam, .detector = std::make_shared<const model::Detector>(detector)}, image,
                           centres);
}

Future<std::vector<FoundCrystal>> Integrator::index(const model::Beam& beam, const model::Detector& detector,
                                                    std::span<const Spot> spots) const {
  return graph_->index({.beam = beam, .detector = std::make_shared<const model::Detector>(detector)}, spots);
}

}  // namespace ewald::bragg
