<?xml version="1.0" encoding="UTF-8"?>
<Export>
  <Property ref="A101"><Street>7 Mill Lane</Street><Town>ELMFORD</Town><Status>available</Status><Price>315,000</Price><Photos><Photo>101a.jpg</Photo><Photo>101b.jpg</Photo></Photos><KeySafe>0707</KeySafe></Property>
  <Property ref="A102"><Street>2 Quay Street</Street><Town>OAKHAM BAY</Town><Status>sold</Status><Price>189,500</Price><Photos><Photo>102a.jpg</Photo></Photos><KeySafe>0714</KeySafe></Property>
  <Property ref="A104"><Street>4 Orchard Way</Street><Town>ELMFORD</Town><Status>available</Status><Price>POA</Price><Photos><Photo>104a.jpg</Photo><Photo>104b.jpg</Photo></Photos><KeySafe>0728</KeySafe></Property>
  <Property ref="A105"><Street>1 Cliff Road</Street><Town>OAKHAM BAY</Town><Status>available</Status><Price>610,000</Price><Photos><Photo>105a.jpg</Photo><Photo>105b.jpg</Photo></Photos><KeySafe>0735</KeySafe></Property>
  <Property ref="A106"><Street>9 Church Row</Street><Town>ELMFORD</Town><Status>sold</Status><Price>240,000</Price><Photos><Photo>106a.jpg</Photo></Photos><KeySafe>0742</KeySafe></Property>
  <Property ref="A107"><Street>3 Ferry Walk</Street><Town>OAKHAM BAY</Town><Status>available</Status><Price>398,000</Price><Photos><Photo>107a.jpg</Photo><Photo>107b.jpg</Photo></Photos><KeySafe>0749</KeySafe></Property>
</Export>
