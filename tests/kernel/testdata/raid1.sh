. /share/raid.sh
survives_a_server 1 2
