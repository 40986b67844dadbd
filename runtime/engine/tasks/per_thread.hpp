#pragma once

#include <pthread.h>

namespace ewald::detail {

/// The calling thread's T. A thread_local with a destructor would do, but glibc aborts if it lacks the memory to note
/// one.
template <class T>
T& per_thread() {
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* own) { delete static_cast<T*>(own); });
    return made;
  }();
  auto* own = static_cast<T*>(pthread_getspecific(key));
  if (own == nullptr) pthread_setspecific(key, own = new T{});
  return *own;
}

}  // namespace ewald::detail
