// Links a CPU image into this process. Each object has a linker of its own, so threads share nothing.
#include "prelude.h"

#include <llvm/ExecutionEngine/Orc/ExecutionUtils.h>
#include <llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h>
#include <llvm/ExecutionEngine/Orc/SelfExecutorProcessControl.h>

#include "inlay/compiler.h"

namespace orc = llvm::orc;

struct InlayObject {
  ~InlayObject() {
    if (session) llvm::consumeError(session->endSession());
  }

  llvm::Error link(llvm::StringRef image, llvm::StringRef name) {
    auto process = orc::SelfExecutorProcessControl::Create();
    if (!process) return process.takeError();
    session.emplace(std::move(*process));
    session->setErrorReporter([this](llvm::Error reported) { report(std::move(reported)); });
    linker.emplace(*session);
    orc::JITDylib& library = session->createBareJITDylib("kernel");

    // Kernels call the math library, `memcpy`, and libgcc where the processor cannot convert f16.
    for (const char* needed : {"libm.so.6", "libgcc_s.so.1"}) {
      auto symbols = orc::DynamicLibrarySearchGenerator::Load(needed, '\0');
      if (!symbols) return symbols.takeError();
      library.addGenerator(std::move(*symbols));
    }
    if (llvm::Error failure = linker->add(library, llvm::MemoryBuffer::getMemBufferCopy(image))) return failure;
    auto symbol = session->lookup({&library}, name);
    if (!symbol) return symbol.takeError();
    entry = symbol->toPtr<InlayCpuEntry>();
    return llvm::Error::success();
  }

  void report(llvm::Error failure) { error += (error.empty() ? "" : "; ") + toString(std::move(failure)); }

  std::string error;
  InlayCpuEntry entry = nullptr;
  std::optional<orc::ExecutionSession> session;
  std::optional<orc::ObjectLinkingLayer> linker;
};

InlayObject* inlay_load_object(const char* image, size_t size, const char* entry) {
  auto* object = new InlayObject;
  if (llvm::Error failure = object->link({image, size}, entry)) object->report(std::move(failure));
  return object;
}

InlayCpuEntry inlay_object_entry(const InlayObject* object) { return object->entry; }
const char* inlay_object_error(const InlayObject* object) { return object->error.c_str(); }
void inlay_free_object(InlayObject* object) { delete object; }
