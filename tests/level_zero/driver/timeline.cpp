// Runs commands as late as possible, and in the least helpful order.
#include <algorithm>
#include <map>

#include "driver.h"

namespace inlay::test::level_zero {
namespace {

using Position = std::list<Command>::iterator;

auto& use_counts = *new std::map<const void*, int>;
auto& signallers = *new std::map<Event*, std::pair<Timeline*, Position>>;

bool run(Timeline& timeline, Position position) {
  std::list<Command>& commands = timeline.commands;
  for (;;) {
    auto blocker = std::find_if(commands.begin(), position, [](const Command& command) { return command.blocks; });
    if (blocker == position) break;
    if (!run(timeline, blocker)) return false;
  }
  while (position->follows_all && position != commands.begin())
    if (!run(timeline, std::prev(position))) return false;
  if (!std::ranges::all_of(position->waits, [](Event* event) { return reach(*event); })) return false;

  if (position->run) position->run();
  if (position->signal) position->signal->signalled = true;
  signallers.erase(position->signal);
  for (const void* used : position->uses)
    if (--use_counts[used] == 0) use_counts.erase(used);
  commands.erase(position);
  return true;
}

}  // namespace

Timeline::~Timeline() { require(commands.empty(), "a list or queue is destroyed while it has work"); }

void Timeline::submit(Command command) {
  for (const void* used : command.uses) ++use_counts[used];
  Event* signal = command.signal;
  commands.push_back(std::move(command));
  if (!signal) return;
  bool is_fresh = !signal->signalled && signallers.try_emplace(signal, this, std::prev(commands.end())).second;
  require(is_fresh, "an event is signalled again without a reset");
}

bool Timeline::finish() {
  while (!commands.empty())
    if (!run(*this, std::prev(commands.end()))) return false;
  return true;
}

bool reach(Event& event) {
  auto found = signallers.find(&event);
  return event.signalled || (found != signallers.end() && run(*found->second.first, found->second.second));
}

void require_unused(const void* thing) {
  require(!use_counts.contains(thing), "something is destroyed, freed or reset while a command refers to it");
}

}  // namespace inlay::test::level_zero
