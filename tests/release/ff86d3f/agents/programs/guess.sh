# Stands in for a coding CLI. Its answers are guesses, so expect a score near zero.
set -e
echo "$DSBENCH_TASK: the prompt has $(wc -w < "$DSBENCH_PROMPT") words"
case "$DSBENCH_SUITE" in
  ds1000) echo "result = df" > "$DSBENCH_ANSWER" ;;
  analysis) echo "A" > "$DSBENCH_ANSWER" ;;
  modeling)
    header=$(sed -n 's/^Header: //p' "$DSBENCH_PROMPT" | tail -n 1)
    zeros=$(echo "$header" | tr -cd , | sed 's/,/,0/g')
    { echo "$header"; tail -n +2 input/test.csv | cut -d, -f1 | sed "s/$/$zeros/"; } > "$DSBENCH_ANSWER" ;;
esac
