# Libraries and build scripts run this tool to learn whether there is a GPU, and which. The session puts the
# first line and the variable `capability` before this text.
lacks() { echo "the emulator's nvidia-smi lacks $1" >&2; exit 2; }
name="tensor-parity emulator" fields= format=
for option; do
    case $option in
        -L | --list-gpus | --id=0) ;;
        --query-gpu=*) fields=$(echo "${option#*=}" | tr , ' ') ;;
        --format=csv*) format=$option ;;
        *) lacks "the option $option" ;;
    esac
done
[ "$fields" ] || { echo "GPU 0: $name"; exit; }

header= values=
for field in $fields; do
    case $field in
        name | gpu_name) value=$name ;;
        compute_cap) value=$capability ;;
        index) value=0 ;;
        count) value=1 ;;
        *) lacks "the field $field" ;;
    esac
    header=${header:+$header, }$field values=${values:+$values, }$value
done
case $format in *noheader*) ;; *) echo "$header" ;; esac
echo "$values"
