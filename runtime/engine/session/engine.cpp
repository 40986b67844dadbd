#include "runtime/engine/engine.hpp"

#include "runtime/engine/session/runtime.hpp"

namespace ewald {

Engine::Engine(const EngineOptions& options)
    : runtime_(std::make_unique<detail::Runtime>(detail::with_variables(options))) {}

Engine::~Engine() {
  if (!runtime_->program_trace.is_wanted()) return;
  wait_for_all();
  runtime_->program_trace.add(runtime_->recorder.take());
  runtime_->program_trace.write(*this);
}

Workers Engine::workers() const { return runtime_->session->workers(); }
const std::string& Engine::policy() const { return runtime_->session->policy(); }
bool Engine::reproducible() const { return runtime_->options.reproducible; }
std::size_t Engine::most_items_running() const { return runtime_->tasks.most_items_running(); }
double Engine::now() const { return runtime_->recorder.now(); }
void Engine::wait_for_all() { runtime_->tasks.wait_for_all(); }

Statistics Engine::take_statistics() {
  Statistics statistics = runtime_->recorder.take();
  runtime_->program_trace.add(statistics);
  statistics.warnings = runtime_->models.take_warnings();
  return statistics;
}

std::shared_ptr<void> Engine::allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  const std::size_t capacity = detail::capacity_for(bytes);
  const double start = runtime_->recorder.now();
  void* const block = runtime_->pool->acquire(capacity);
  runtime_->recorder.add_allocation(runtime_->recorder.now() - start);
  if (block == nullptr) throw std::bad_alloc();
  return {block, [pool = runtime_->pool, capacity](void* freed) { pool->release(freed, capacity); }};
}

std::shared_ptr<detail::Handle> Engine::register_data(std::shared_ptr<void> owner, void* home, std::size_t bytes,
                                                      std::string_view name) {
  return bytes == 0 ? nullptr : runtime_->registry->add(std::move(owner), home, bytes, name);
}

}  // namespace ewald
