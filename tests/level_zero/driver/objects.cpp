// Handles, their lifetimes, and who may call with them.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>

#include "driver.h"

namespace inlay::test::level_zero {
namespace {

auto& objects = *new std::map<const void*, std::unique_ptr<Object>>;
auto& handles_in_calls = *new std::set<const void*>;
std::mutex driver_mutex, handles_mutex;

}  // namespace

void violation(const std::string& rule) {
  std::fprintf(stderr, "Level Zero rule broken: %s\n", rule.c_str());
  std::abort();
}

Call::Call(const void* exclusive) : exclusive_(exclusive) {
  if (exclusive) {
    std::scoped_lock guard(handles_mutex);
    require(handles_in_calls.insert(exclusive).second, "two threads use one handle at once");
  }
  lock = std::unique_lock(driver_mutex);
}

Call::~Call() {
  std::scoped_lock guard(handles_mutex);
  handles_in_calls.erase(exclusive_);
}

Object* adopt(std::unique_ptr<Object> object) {
  if (object->parent) ++find(object->parent).children;
  Object* handle = object.get();
  objects[handle] = std::move(object);
  return handle;
}

Object& find(const void* handle) {
  auto found = objects.find(handle);
  require(found != objects.end(), "a handle was never made, or has been destroyed");
  return *found->second;
}

void destroy(Object& object) {
  require_unused(&object);
  require(object.children == 0, "an object is destroyed before what was made from it");
  if (object.parent) --find(object.parent).children;
  objects.erase(&object);
}

}  // namespace inlay::test::level_zero
