// Makes the DLPack capsules in which Python libraries exchange tensors, and opens many of them at once.
//
// Making one cannot be written with ctypes: a capsule that its receiver refuses is destroyed while an exception is
// pending, when no Python code may run. The functions below are of Python's stable ABI, and come from the running
// interpreter.
#include <dlpack/dlpack.h>

#include <new>

extern "C" {

struct PyObject;
int Py_IsInitialized();
void Py_IncRef(PyObject*);
void Py_DecRef(PyObject*);
int PyGILState_Ensure();
void PyGILState_Release(int);
PyObject* PyErr_NoMemory();
PyObject* PyCapsule_New(void*, const char*, void (*)(PyObject*));
int PyCapsule_IsValid(PyObject*, const char*);
void* PyCapsule_GetPointer(PyObject*, const char*);
long PyList_Size(PyObject*);
PyObject* PyList_GetItem(PyObject*, long);
}

namespace {

constexpr const char* unused_name = "dltensor";  // A receiver renames the capsule.

void release(DLManagedTensor* managed) {
  if (Py_IsInitialized()) {
    const int state = PyGILState_Ensure();
    Py_DecRef(static_cast<PyObject*>(managed->manager_ctx));
    PyGILState_Release(state);
  }
  delete managed;
}

void destroy(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, unused_name))
    release(static_cast<DLManagedTensor*>(PyCapsule_GetPointer(capsule, unused_name)));
}

}  // namespace

/// `owner` keeps all that `tensor` points to.
extern "C" PyObject* inlay_capsule(PyObject* owner, const DLTensor* tensor) {
  auto* managed = new (std::nothrow) DLManagedTensor{*tensor, owner, release};
  if (!managed) return PyErr_NoMemory();
  Py_IncRef(owner);
  PyObject* capsule = PyCapsule_New(managed, unused_name, destroy);
  if (!capsule) release(managed);
  return capsule;
}

/// Writes the DLTensor of each capsule in a list, and null for any other item.
extern "C" void inlay_capsule_pointers(PyObject* list, void** pointers) {
  for (long i = 0, size = PyList_Size(list); i < size; ++i) {
    PyObject* item = PyList_GetItem(list, i);
    pointers[i] = PyCapsule_IsValid(item, unused_name) ? PyCapsule_GetPointer(item, unused_name) : nullptr;
  }
}
