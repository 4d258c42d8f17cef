# Print an optspec for argparse to handle cmd's options that are independent of any subcommand.
function __fish_unisono_global_optspecs
    string join \n h/help V/version
end
