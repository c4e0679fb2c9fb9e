namespace {

std::mutex workbench_filling;
std::map<int, cudaEvent_t> workbench_last_calls;  // by device

// All calls on a device share its constant memory, so each waits for the last, whatever its stream or thread.
class workbench_turn {
 public:
  explicit workbench_turn(cudaStream_t stream) : lock_(workbench_filling), stream_(stream) {}
  ~workbench_turn() {
    if (done_) cudaEventRecord(done_, stream_);
  }

  int begin() {
    cudaStreamCaptureStatus capture;
    WORKBENCH_TRY(cudaStreamIsCapturing(stream_, &capture));
    // A graph's replay would not wait for its turn.
    if (capture != cudaStreamCaptureStatusNone) return cudaErrorStreamCaptureUnsupported;
    int device;
    WORKBENCH_TRY(cudaGetDevice(&device));
    cudaEvent_t& last = workbench_last_calls[device];
    WORKBENCH_TRY(last ? cudaStreamWaitEvent(stream_, last, 0) : cudaEventCreateWithFlags(&last, cudaEventDisableTiming));
    done_ = last;
    return WORKBENCH_OK;
  }

 private:
  std::lock_guard<std::mutex> lock_;
  cudaStream_t stream_;
  cudaEvent_t done_ = nullptr;
};

}  // namespace
