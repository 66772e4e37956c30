"""Frequent words of reviews in each Latin-script language, in lower case and without diacritics.

Character n-grams are unreliable for a few words, and py3langid has no romanized Indic languages. A list for another
language has no word that is also common in English reviews, such as "die", "con", "me" or "par".
"""

ENGLISH_WORDS = """
    the and this that these those with without very but it its you your have has had they them their are were not would
    will could should can cannot dont doesnt didnt isnt wont of for from my our we she his when what which why how than
    then there because about after before again also only just too much many all any some does did been get got great
    good nice love loved like work works worked working really well better best bad poor worst easy buy bought use used
    using money worth same little small big
"""

_HINDUSTANI_WORDS = """
    hai hain hy hae tha thay hota hoti hote hoga hogi hua hui huwa hoon hun raha rahi rahe rha rhi rhe gaya gayi gya gyi
    gaye diya dia liya lia kiya kia kya kar kare karen karein karna karne karta karti karte kr kro krna krta krti ka ki
    ke kay ko se sy mein mai mujhe mujhy mera meri mene aap ap apna apne apni yeh ye woh wo iska iski iske isme isko
    uska uski jo jab jaisa jaisi jaise jesa jesi waisa wesa aisa aur bhi nahi nhi nahin nai nahe lekin magar agar kyu
    kyun sirf sab kuch koi itna itni abhi phir baad pehle saath sath liye wala wali wale bahut bhut bahot bht bhot
    bilkul ekdum thoda thodi zyada jyada kafi kaafi acha accha achha achi acchi achhi acche achhe badhiya badiya theek
    thik sahi kharab bekar bekaar bakwas bakwaas ghatiya faltu faaltu ganda pasand cheez chiz paisa paise paisay vasool
    wasool barbad mila mili aya aaya ayi aayi bheja laga lagta chal chalta kaam kapda awaz awaaz jaldi chota choti hisab
    hisaab bhai yaar maza dhoka ache achy achay achee thi nhe bhe ek ata aata jata jaya nikla nikli waly walay bani bana
"""

WORDS_BY_ROMANIZED_LANGUAGE = {
    "hi": _HINDUSTANI_WORDS,
    "ur": f"""{_HINDUSTANI_WORDS}
        bohat bohot bohut buht boht buhat bhout shukriya shukria zabardast zbrdst behtareen behtreen fazool kapra thora
        thori ziada mangwaya mangwai khrab mutabiq lehaz umda
    """,
    "bn": """
        valo bhalo vlo onek khub ami amar apnara kintu kore korte korchi hoy hoyeche chilo peyechi paisi kharap sundor
        ekta jonno onujayi dhonnobad theke paren
    """,
    "ta": "romba nalla irukku iruku illai vanginen nallairukku mosam",
    "te": "chala bagundi bagundhi baagundi ledu ledhu undi undhi kani",
}
WORDS_BY_LANGUAGE = WORDS_BY_ROMANIZED_LANGUAGE | {
    "id": """
        yang yg dan di ke dari dengan dgn untuk utk buat ini itu tidak gak ga nggak ngga gk tak bukan belum blm sudah
        udah sdh udh juga jg tapi tp saya aku sangat banget bgt sekali agak kurang cukup lumayan lebih bisa ada jadi
        lagi aja saja sama nya sih deh kok kalau kalo karena semoga moga pas barang barangnya produk produknya bahan
        bahannya harga harganya kualitas ukuran warna jahitan kemasan pesanan pesan paket penjual toko kurir kirim
        dikirim pengiriman diterima sampai sampe nyampe datang beli pakai dipakai dicoba berfungsi sesuai deskripsi
        gambar bagus baik mantap mantab mantul keren cepat cepet lama lambat murah mahal rapi rapih aman awet ramah puas
        suka enak nyaman adem tebal tipis kecil besar rusak pecah sobek jelek kecewa salah terima kasih terimakasih
        makasih trims selamat respon oke gan kak cantik berbaloi
    """,
    "tl": """
        ang ng mga sa na naman lang po ko siya sya ito yung pero hindi kasi talaga sobrang salamat maganda ganda mabilis
        dumating ulit sulit maayos sira pangit ako din rin
    """,
    "vi": "khong dep giao nhanh pham luong duoc nhung minh mua dung voi cua nhe",
    "tr": "cok bir urun guzel iyi degil ama icin kargo hizli tesekkurler tavsiye ederim geldi kaliteli harika",
    "es": """
        el los las una que muy pero por para del es esta este se mas como bien bueno buena buen malo mala excelente
        producto calidad precio llego gracias perfecto recomiendo encanto gusto funciona talla bonito bonita rapido todo
    """,
    "pt": """
        nao muito uma que para mas mais bem bom boa otimo otima excelente produto qualidade preco chegou gostei adorei
        amei recomendo perfeito obrigado obrigada entrega lindo linda ruim veio tudo rapido funciona
    """,
    "fr": """
        le les une des du et est pas je il tres trop mais avec dans qui que ce bien bon bonne produit qualite prix
        livraison conforme merci rapide recommande fonctionne taille mauvaise
    """,
    "de": """
        der das und ist nicht ein eine ich sehr aber auch mit zu auf wie nach alles gut gute guter gutes schlecht leider
        schnell schnelle lieferung qualitat preis produkt funktioniert zufrieden passt danke kaputt perfekt
    """,
    "it": """
        il una che di della sono molto troppo anche tutto bene buono buona ottimo ottima perfetto prodotto qualita
        prezzo spedizione arrivato consiglio funziona grazie veloce pessimo
    """,
    "nl": "het een niet ik maar voor zeer erg goed goede mooi mooie snel snelle levering kwaliteit prijs werkt",
    "pl": "nie jest bardzo sie dobry dobra polecam jakosc szybka dostawa wszystko produkt zgodny opisem dziala",
}
