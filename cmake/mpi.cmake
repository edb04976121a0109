# MPI, for an example and some tests. The library itself needs none.
# Ask MPI_CXX_FOUND, since FindMPI makes the target MPI::MPI_CXX even when it fails.
set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI QUIET COMPONENTS CXX)

# inlay_add_mpi_run(PROGRAM RANKS INLAY_DEVICE=name [VAR=value...]) adds the test PROGRAM_RANKS_name.
function(inlay_add_mpi_run program ranks device)
  string(REPLACE "INLAY_DEVICE=" ${program}_${ranks}_ name ${device})
  add_test(NAME ${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:${program}>)
  # Open MPI is to run as any user, on however few cores, and through shared memory alone.
  set(open_mpi OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
    OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader)
  set_tests_properties(${name} PROPERTIES TIMEOUT 600
    ENVIRONMENT "${INLAY_TEST_CACHE};GTEST_BRIEF=1;${open_mpi};${device};${ARGN}")
endfunction()
