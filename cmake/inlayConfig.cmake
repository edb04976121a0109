include(${CMAKE_CURRENT_LIST_DIR}/inlayTargets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/inlayBundle.cmake)
